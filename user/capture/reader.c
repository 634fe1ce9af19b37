// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <zstd.h>

#include "capture/format.h"
#include "capture/preamble.h"
#include "capture/reader.h"
#include "util/array.h"
#include "util/util.h"

/* How far into a file without the magic to look for a chunk. The writer's are smaller. */
#define DETECT_BYTES (2u << 20)

struct reader {
	struct window *input;
	struct record_sink *sink;
	struct capture_state *state;
	ZSTD_DCtx *zstd;
	struct map preamble;
	bool from_middle; /* and no chunk has been read yet */
	uint64_t next_sequence;
	uint64_t last_time;
	uint8_t *plain;
	size_t plain_capacity;
};

static bool is_file_header(const struct window *input, struct capture_header *header)
{
	if (input->size < sizeof(*header))
		return false;
	memcpy(header, input->bytes, sizeof(*header));
	return !memcmp(header->magic, CAPTURE_MAGIC, sizeof(header->magic)) &&
	       header->crc == header_crc(header);
}

int capture_detect(struct window *input)
{
	size_t magic_bytes = strlen(CAPTURE_MAGIC);
	int err = window_fill(input, magic_bytes);

	if (err || !input->size)
		return err;
	if (!memcmp(input->bytes, CAPTURE_MAGIC, min_u64(input->size, magic_bytes)))
		return 1;
	return window_fill(input, DETECT_BYTES) ?:
		       chunk_find(input->bytes, input->size, 0) < input->size;
}

static int put_record(struct reader *reader, const struct ptwho_record *record, const void *payload)
{
	if (is_preamble(record)) {
		struct preamble_entry *entry = preamble_get(&reader->preamble, record);

		if (!entry)
			return -ENOMEM;
		if (!memcmp(&entry->record, record, sizeof(*record)) &&
		    !memcmp(entry->payload, payload, record->size))
			return 0;
		preamble_set(entry, record, payload);
	}
	reader->state->ended = record->type == PTWHO_RECORD_END;
	return record_put(reader->sink, record, payload);
}

/* The chunks between the last one read and @next are missing. */
static int put_loss(struct reader *reader, const struct chunk_header *next)
{
	struct ptwho_sideband_lost lost = { .since = min_u64(reader->last_time, next->first_time) };
	struct ptwho_gap gap = { .cause = PTWHO_GAP_DAMAGED };
	struct ptwho_record record = {
		.type = PTWHO_RECORD_SIDEBAND_LOST,
		.size = sizeof(lost),
		.cpu = PTWHO_NO_CPU,
		.time = max_u64(reader->last_time, next->first_time),
	};
	struct preamble_entry *entry;
	int err;

	if (!reader->state->chunks)
		return 0;

	err = record_put(reader->sink, &record, &lost);
	record.type = PTWHO_RECORD_GAP;
	record.size = sizeof(gap);
	map_for_each(&reader->preamble, entry) {
		record.cpu = entry->record.cpu;
		if (!err && entry->record.type == PTWHO_RECORD_CPU)
			err = record_put(reader->sink, &record, &gap);
	}
	return err;
}

/* Checked before any is passed on, so that a chunk is taken whole or not at all. */
static bool records_fit(const uint8_t *bytes, size_t size)
{
	while (size >= sizeof(struct ptwho_record)) {
		size_t stored = record_stored_bytes(((const struct ptwho_record *)bytes)->size);

		if (stored > size)
			return false;
		bytes += stored;
		size -= stored;
	}
	return !size;
}

static int put_records(struct reader *reader, size_t size)
{
	int err = 0;

	for (size_t at = 0; !err && at < size;) {
		const struct ptwho_record *record = (const void *)(reader->plain + at);

		err = put_record(reader, record, record + 1);
		at += record_stored_bytes(record->size);
	}
	return err;
}

static bool unpack(struct reader *reader, const struct chunk_header *chunk)
{
	size_t size =
		ZSTD_decompressDCtx(reader->zstd, reader->plain, chunk->plain_bytes,
				    reader->input->bytes + sizeof(*chunk), chunk->stored_bytes);

	return size == chunk->plain_bytes && records_fit(reader->plain, size);
}

/* Returns 1 if a sound chunk was here and has been read, 0 if not, or a negative errno. */
static int read_chunk(struct reader *reader)
{
	struct window *input = reader->input;
	struct chunk_header chunk;
	size_t size;
	int err;

	if (!chunk_parse(input->bytes, input->size, &chunk))
		return 0;
	size = sizeof(chunk) + chunk.stored_bytes;
	err = window_fill(input, size) ?:
		      array_reserve(&reader->plain, &reader->plain_capacity, chunk.plain_bytes);
	if (err)
		return err;
	if (input->size < size || (chunk.kind == CHUNK_RECORDS && !unpack(reader, &chunk)))
		return 0;
	window_skip(input, size);

	if (chunk.sequence != reader->next_sequence && !reader->from_middle) {
		reader->state->lost_chunks += chunk.sequence > reader->next_sequence ?
						      chunk.sequence - reader->next_sequence :
						      1;
		err = put_loss(reader, &chunk);
	}
	reader->from_middle = false;
	reader->next_sequence = chunk.sequence + 1;
	reader->last_time = chunk.last_time ?: reader->last_time;
	reader->state->chunks++;

	if (!err && chunk.kind == CHUNK_RECORDS)
		err = put_records(reader, chunk.plain_bytes);
	return err ?: 1;
}

static void skip_damage(struct reader *reader)
{
	struct window *input = reader->input;
	size_t count = chunk_find(input->bytes, input->size, 1);

	/* The window may end inside a chunk's header. */
	if (count == input->size && !input->ended)
		count -= sizeof(struct chunk_header) - 1;
	reader->state->damaged_bytes += count;
	window_skip(input, count);
}

static int read_all(struct reader *reader)
{
	struct window *input = reader->input;

	for (;;) {
		int result = window_fill(input, sizeof(struct chunk_header));
		struct capture_header header;

		if (result || !input->size)
			return result;

		/* Looked for before every chunk, so that files joined by cat(1) read as one. */
		if (is_file_header(input, &header)) {
			reader->state->version = header.version;
			if (header.version > CAPTURE_VERSION)
				return -EPROTONOSUPPORT;
			reader->next_sequence = 0;
			window_skip(input, sizeof(header));
			continue;
		}

		result = read_chunk(reader);
		if (result < 0)
			return result;
		if (!result)
			skip_damage(reader);
	}
}

int capture_read(struct window *input, struct record_sink *sink, struct capture_state *state)
{
	struct reader reader = {
		.input = input,
		.sink = sink,
		.state = state,
		.zstd = ZSTD_createDCtx(),
		.preamble = PREAMBLE_MAP,
		.from_middle = input->offset,
	};
	int err;

	*state = (struct capture_state){};
	err = reader.zstd ? read_all(&reader) : -ENOMEM;

	ZSTD_freeDCtx(reader.zstd);
	map_clear(&reader.preamble);
	free(reader.plain);
	return err;
}

void capture_state_add(struct capture_state *sum, const struct capture_state *part)
{
	sum->version = max_u64(sum->version, part->version);
	sum->chunks += part->chunks;
	sum->lost_chunks += part->lost_chunks;
	sum->damaged_bytes += part->damaged_bytes;
	sum->ended &= part->ended;
}
