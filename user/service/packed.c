// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "capture/format.h"
#include "capture/unpack.h"
#include "service/packed.h"
#include "util/io.h"

struct batch *packed_new(const struct batch *first)
{
	struct batch *packed = malloc(sizeof(*packed));

	if (packed)
		*packed = (struct batch){ .holders = 1,
					  .begins_part = true,
					  .packed = true,
					  .sequence = first->sequence,
					  .began = first->began };
	return packed;
}

void packed_add(struct batch **packed, const void *chunk, size_t size)
{
	struct batch *grown;

	if (!*packed)
		return;
	grown = realloc(*packed, batch_bytes(*packed) + size);
	if (grown) {
		memcpy((char *)grown->records + grown->size, chunk, size);
		grown->size += size;
	} else {
		batch_release(*packed);
	}
	*packed = grown;
}

static void add_chunk(void *packed, const void *chunk, size_t size)
{
	packed_add(packed, chunk, size);
}

int packed_writer_new(struct batch **packed, struct capture_writer **ret)
{
	struct capture_workers workers = { .threads = 1, .copy = add_chunk, .context = packed };

	return capture_writer_new_threaded(CAPTURE_NO_FILE, &workers, ret);
}

struct batch *packed_from(struct batch *const *batches, size_t count)
{
	const struct batch *last = batches[count - 1];
	struct ptwho_record end = { .type = PTWHO_RECORD_END,
				    .cpu = PTWHO_NO_CPU,
				    .time = last->time };
	struct batch *packed = packed_new(batches[0]);
	struct capture_writer *writer = NULL;
	int err = packed_writer_new(&packed, &writer);

	for (size_t i = 0; i < count && !err; i++)
		err = batch_replay(batches[i], capture_writer_sink(writer));
	if (!err && !last->ends_part)
		err = record_put(capture_writer_sink(writer), &end, NULL);
	if (!err)
		err = capture_writer_flush(writer);
	capture_writer_free(writer);
	if (err || !packed) {
		batch_release(packed);
		return NULL;
	}
	packed->time = last->time;
	return packed;
}

int packed_write(const struct batch *packed, int fd, uint32_t flags, uint64_t *sequence)
{
	const char *at = (const char *)packed->records, *end = at + packed->size;
	int err = 0;

	while (at < end && !err) {
		struct chunk_header header;

		memcpy(&header, at, sizeof(header));
		at += sizeof(header);
		header.sequence = (*sequence)++;
		header.flags |= flags;
		header.crc = header_crc(&header);
		err = write_all(fd, &header, sizeof(header));
		if (!err)
			err = write_all(fd, at, header.stored_bytes);
		at += header.stored_bytes;
	}
	return err;
}

int packed_replay(const struct batch *packed, struct record_sink *sink)
{
	const uint8_t *at = (const uint8_t *)packed->records, *end = at + packed->size;
	struct unpacking *chunk = calloc(1, sizeof(*chunk));
	int err = 0;

	if (!chunk)
		return -ENOMEM;
	while (at < end && !err) {
		memcpy(&chunk->header, at, sizeof(chunk->header));
		chunk->stored = at + sizeof(chunk->header);
		at = chunk->stored + chunk->header.stored_bytes;
		unpacking_run(chunk);
		if (chunk->result <= 0)
			err = chunk->result ?: -EIO;
		for (size_t done = 0; !err && done < chunk->header.plain_bytes;) {
			const struct ptwho_record *record = (const void *)(chunk->plain + done);

			err = record_put(sink, record, record + 1);
			done += record_stored_bytes(record->size);
		}
	}
	unpacking_done(chunk);
	free(chunk);
	return err;
}
