// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <zstd.h>

#include "capture/format.h"
#include "capture/preamble.h"
#include "capture/writer.h"
#include "util/io.h"
#include "util/util.h"

/* A chunk is written once it holds this much. It is also about what one bad byte costs. */
#define CHUNK_TARGET_BYTES (1u << 20)
#define PLAIN_BYTES	   (CHUNK_TARGET_BYTES + CAPTURE_MAX_PAYLOAD + 4 * PREAMBLE_MAX_PAYLOAD)

static_assert(ZSTD_COMPRESSBOUND(PLAIN_BYTES) <= CHUNK_MAX_BYTES, "readers would refuse it");

struct capture_writer {
	struct record_sink sink;
	int fd;
	int error;
	uint64_t written;
	ZSTD_CCtx *zstd;
	struct map preamble;
	struct chunk_header chunk; /* the one being filled */
	uint8_t plain[PLAIN_BYTES];
	uint8_t stored[sizeof(struct chunk_header) + ZSTD_COMPRESSBOUND(PLAIN_BYTES)];
};

static int write_out(struct capture_writer *writer, const void *bytes, size_t size)
{
	if (!writer->error)
		writer->error = write_all(writer->fd, bytes, size);
	if (!writer->error)
		writer->written += size;
	return writer->error;
}

static void write_file_header(struct capture_writer *writer)
{
	struct capture_header header = { .version = CAPTURE_VERSION };

	memcpy(header.magic, CAPTURE_MAGIC, sizeof(header.magic));
	header.crc = header_crc(&header);
	write_out(writer, &header, sizeof(header));
}

int capture_writer_flush(struct capture_writer *writer)
{
	struct chunk_header chunk = writer->chunk;
	size_t size;

	if (writer->error || !chunk.plain_bytes)
		return writer->error;

	size = ZSTD_compress2(writer->zstd, writer->stored + sizeof(chunk),
			      sizeof(writer->stored) - sizeof(chunk), writer->plain,
			      chunk.plain_bytes);
	if (ZSTD_isError(size))
		return writer->error = -ENOMEM;

	memcpy(chunk.magic, CHUNK_MAGIC, sizeof(chunk.magic));
	chunk.stored_bytes = size;
	chunk.crc = header_crc(&chunk);
	memcpy(writer->stored, &chunk, sizeof(chunk));
	writer->chunk = (struct chunk_header){ .sequence = chunk.sequence + 1 };

	if (!writer->written)
		write_file_header(writer);
	return write_out(writer, writer->stored, sizeof(chunk) + size);
}

static void append(struct capture_writer *writer, const struct ptwho_record *record,
		   const void *payload)
{
	struct chunk_header *chunk = &writer->chunk;
	size_t size = record_stored_bytes(record->size);
	uint8_t *to = writer->plain + chunk->plain_bytes;

	memcpy(to, record, sizeof(*record));
	record_read(to + sizeof(*record), size - sizeof(*record), record, payload);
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

	if (record->type == PTWHO_RECORD_HOST && !capture_writer_flush(writer))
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

	if (!writer->chunk.plain_bytes)
		restate(writer, PTWHO_NO_CPU);
	if (record->type >= PTWHO_RECORD_TRACE && record->type <= PTWHO_RECORD_GAP)
		restate(writer, record->cpu);
	append(writer, record, payload);

	return writer->chunk.plain_bytes < CHUNK_TARGET_BYTES ? 0 : capture_writer_flush(writer);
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
		part.size = min_u64(record->size - done, CHUNK_TARGET_BYTES / 4);
		err = put_whole(writer, &part, (const uint8_t *)payload + done);
	}
	return err;
}

int capture_writer_new(int fd, struct capture_writer **ret)
{
	struct capture_writer *writer = calloc(1, sizeof(*writer));

	if (!writer)
		return -ENOMEM;
	writer->sink.put = put;
	writer->fd = fd;
	writer->preamble = PREAMBLE_MAP;
	writer->zstd = ZSTD_createCCtx();
	if (!writer->zstd) {
		free(writer);
		return -ENOMEM;
	}
	ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel, 1);
	ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_checksumFlag, 1);
	*ret = writer;
	return 0;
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
	ZSTD_freeCCtx(writer->zstd);
	map_clear(&writer->preamble);
	free(writer);
}
