// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "capture/pack.h"
#include "capture/preamble.h"
#include "capture/writer.h"
#include "util/io.h"
#include "util/pipeline.h"
#include "util/util.h"

/* A chunk is written once it holds this much. One damaged byte loses about as much. */
#define CHUNK_TARGET_BYTES (1u << 20)
#define PLAIN_BYTES	   (CHUNK_TARGET_BYTES + CAPTURE_MAX_PAYLOAD + 4 * PREAMBLE_MAX_PAYLOAD)

/* A longer trace record is split, so that a chunk does not end far above its target. */
#define TRACE_SLICE_BYTES (CHUNK_TARGET_BYTES / 4)

/* How many chunks may be with the workers before the writer waits for them and writes them all. */
#define MAX_PENDING_CHUNKS 6

static_assert(ZSTD_COMPRESSBOUND(PLAIN_BYTES) <= CHUNK_MAX_BYTES, "readers would refuse it");

struct capture_writer {
	struct record_sink sink;
	int fd;
	int error;
	uint64_t written;
	struct map preamble;
	struct capture_workers workers;
	struct pipeline *pipeline; /* of struct packing */
	unsigned int pending;	   /* chunks in it */
	struct chunk_header chunk; /* the one being filled */
	struct packing *packing;   /* holds that chunk's records; NULL while it has none */
};

static int write_out(struct capture_writer *writer, const void *bytes, size_t size)
{
	if (!writer->error && writer->fd != CAPTURE_NO_FILE)
		writer->error = write_all(writer->fd, bytes, size);
	if (!writer->error)
		writer->written += size;
	return writer->error;
}

static void write_file_header(struct capture_writer *writer)
{
	struct capture_header header = capture_file_header();

	write_out(writer, &header, sizeof(header));
}

static void write_pending_chunks(struct capture_writer *writer)
{
	const struct capture_workers *workers = &writer->workers;

	while (writer->pending && !writer->error) {
		const struct packing *packing = pipeline_take(writer->pipeline);
		size_t size = sizeof(packing->header) + packing->header.stored_bytes;

		writer->error = packing->result;
		if (!writer->written)
			write_file_header(writer);
		if (!write_out(writer, packing->stored, size) && workers->copy)
			workers->copy(workers->context, packing->stored, size);
		if (--writer->pending && !writer->error && workers->between_chunks)
			writer->error = workers->between_chunks(workers->context);
	}
}

/* The pipeline has a vacancy whenever no chunk is open: see end_chunk(). */
static int begin_chunk(struct capture_writer *writer)
{
	struct packing *packing = pipeline_vacancy(writer->pipeline);

	if (!packing->plain)
		packing->plain = malloc(PLAIN_BYTES);
	if (!packing->plain)
		return -ENOMEM;
	writer->packing = packing;
	return 0;
}

/*
 * Hands the open chunk to the workers. Chunks are written all together, never some of them, so
 * that a caller who sees the file grow knows that all its records are in it.
 */
static int end_chunk(struct capture_writer *writer)
{
	if (writer->error || !writer->packing)
		return writer->error;
	writer->packing->header = writer->chunk;
	writer->packing = NULL;
	writer->chunk = (struct chunk_header){ .sequence = writer->chunk.sequence + 1 };
	pipeline_submit(writer->pipeline);

	if (++writer->pending == MAX_PENDING_CHUNKS || !pipeline_vacancy(writer->pipeline))
		write_pending_chunks(writer);
	return writer->error;
}

int capture_writer_flush(struct capture_writer *writer)
{
	if (!end_chunk(writer))
		write_pending_chunks(writer);
	return writer->error;
}

static void append(struct capture_writer *writer, const struct ptwho_record *record,
		   const void *payload)
{
	struct chunk_header *chunk = &writer->chunk;
	size_t size = record_stored_bytes(record->size);
	uint8_t *to = writer->packing->plain + chunk->plain_bytes;

	memcpy(to, record, sizeof(*record));
	if (record->size) {
		memset(to + size - 8, 0, 8); /* the padding */
		memcpy(to + sizeof(*record), payload, record->size);
	}
	chunk->plain_bytes += size;

	if (record->time && !is_preamble(record)) {
		chunk->first_time = min_u64(chunk->first_time ?: UINT64_MAX, record->time);
		chunk->last_time = max_u64(chunk->last_time, record->time);
	}
}

static void restate(struct capture_writer *writer, uint32_t cpu)
{
	struct preamble_entry *entry = map_find(&writer->preamble, &cpu);

	if (entry && entry->chunks != writer->chunk.sequence + 1) {
		entry->chunks = writer->chunk.sequence + 1;
		append(writer, &entry->record, entry->payload);
	}
}

static int put_whole(struct capture_writer *writer, const struct ptwho_record *record,
		     const void *payload)
{
	struct preamble_entry *entry = NULL;

	if (record->type == PTWHO_RECORD_HOST && !end_chunk(writer))
		writer->chunk.flags |= CHUNK_STANDS_ALONE;
	if (writer->error)
		return writer->error;
	if (is_preamble(record)) {
		entry = preamble_get(&writer->preamble, record);
		if (!entry)
			return -ENOMEM;
		preamble_set(entry, record, payload);
		entry->chunks = writer->chunk.sequence + 1;
	}

	if (!writer->packing) {
		if (begin_chunk(writer))
			return writer->error = -ENOMEM;
		restate(writer, PTWHO_NO_CPU);
	}
	if (record->type >= PTWHO_RECORD_TRACE && record->type <= PTWHO_RECORD_GAP)
		restate(writer, record->cpu);
	append(writer, record, payload);

	return writer->chunk.plain_bytes < CHUNK_TARGET_BYTES ? 0 : end_chunk(writer);
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct capture_writer *writer = container_of(sink, struct capture_writer, sink);
	struct ptwho_record part = *record;
	int err = 0;

	if (record->type != PTWHO_RECORD_TRACE)
		return record->size > CAPTURE_MAX_PAYLOAD ? -EMSGSIZE :
							    put_whole(writer, record, payload);

	for (size_t done = 0; !err && done < record->size; done += part.size) {
		part.offset = record->offset + done;
		part.size = min_u64(record->size - done, TRACE_SLICE_BYTES);
		err = put_whole(writer, &part, (const uint8_t *)payload + done);
	}
	return err;
}

int capture_writer_new_threaded(int fd, const struct capture_workers *workers,
				struct capture_writer **ret)
{
	struct capture_writer *writer = calloc(1, sizeof(*writer));

	if (!writer)
		return -ENOMEM;
	writer->sink.put = put;
	writer->fd = fd;
	writer->preamble = PREAMBLE_MAP;
	writer->workers = *workers;
	writer->pipeline = pipeline_new(workers->threads, sizeof(struct packing), packing_run);
	if (!writer->pipeline) {
		free(writer);
		return -ENOMEM;
	}
	*ret = writer;
	return 0;
}

int capture_writer_new(int fd, struct capture_writer **ret)
{
	return capture_writer_new_threaded(fd, &(struct capture_workers){ .threads = 1 }, ret);
}

struct record_sink *capture_writer_sink(struct capture_writer *writer)
{
	return &writer->sink;
}

uint64_t capture_writer_bytes(const struct capture_writer *writer)
{
	return writer->written;
}

void capture_writer_free(struct capture_writer *writer)
{
	if (!writer)
		return;
	pipeline_free(writer->pipeline, packing_done);
	map_clear(&writer->preamble);
	free(writer);
}
