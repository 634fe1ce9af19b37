// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "capture/format.h"
#include "capture/preamble.h"
#include "capture/reader.h"
#include "capture/unpack.h"
#include "util/pipeline.h"
#include "util/util.h"

/* If a file lacks the magic, look this far for a chunk header. Written chunks are smaller. */
#define DETECT_BYTES (2u << 20)

struct reader {
	struct window *input;
	struct record_sink *sink;
	struct capture_state *state;
	struct pipeline *pipeline;
	bool reads_ahead;
	struct map preamble;
	bool from_middle; /* reading began after the file's start, and has had no chunk yet */
	/* Its preamble marks a new recording, even if it equals the last file's. */
	bool begins_file;
	uint64_t next_sequence;
	uint64_t last_time;
};

int capture_detect(struct window *input)
{
	size_t magic_bytes = strlen(CAPTURE_MAGIC);
	int err = window_fill(input, magic_bytes);

	if (err || !input->size)
		return err;
	if (!memcmp(input->bytes, CAPTURE_MAGIC, min_u64(input->size, magic_bytes)))
		return 1;
	err = window_fill(input, DETECT_BYTES);
	if (err)
		return err;
	return chunk_find(input->bytes, input->size, 0) < input->size;
}

static int put_record(struct reader *reader, const struct ptwho_record *record, const void *payload)
{
	if (is_preamble(record)) {
		struct preamble_entry *entry = preamble_get(&reader->preamble, record);

		if (!entry)
			return -ENOMEM;
		if (!reader->begins_file && !memcmp(&entry->record, record, sizeof(*record)) &&
		    !memcmp(entry->payload, payload, record->size))
			return 0;
		preamble_set(entry, record, payload);
	}
	reader->state->ended = record->type == PTWHO_RECORD_END;
	return record_put(reader->sink, record, payload);
}

/* Reports the chunks missing before @next, as lost sideband and as a gap on each CPU. */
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

static int put_records(struct reader *reader, const struct unpacking *chunk)
{
	const struct prescan *prescan = chunk->prescans, *end = prescan + chunk->prescan_count;
	struct read_ahead *ahead = reader->sink->ahead;
	int err = 0;

	for (size_t at = 0; !err && at < chunk->header.plain_bytes;) {
		const struct ptwho_record *record = (const void *)(chunk->plain + at);

		if (ahead && prescan < end && prescan->bytes == (const uint8_t *)(record + 1))
			ahead->prescan = prescan++;
		err = put_record(reader, record, record + 1);
		if (ahead)
			ahead->prescan = NULL;
		at += record_stored_bytes(record->size);
	}
	reader->begins_file = false;
	return err;
}

static int put_chunk(struct reader *reader, const struct unpacking *chunk)
{
	const struct chunk_header *header = &chunk->header;
	uint64_t expected = reader->next_sequence;
	int err = 0;

	if (header->sequence != expected && !reader->from_middle) {
		reader->state->lost_chunks +=
			header->sequence > expected ? header->sequence - expected : 1;
		err = put_loss(reader, header);
	}
	reader->from_middle = false;
	reader->next_sequence = header->sequence + 1;
	reader->last_time = header->last_time ?: reader->last_time;
	reader->state->chunks++;
	return err || header->kind >= CHUNK_KINDS ? err : put_records(reader, chunk);
}

/* Returns 1 if a whole chunk was next in the input, 0 if not, or a negative errno. */
static int submit_chunk(struct reader *reader, struct unpacking *chunk)
{
	struct window *input = reader->input;
	int err = window_fill(input, sizeof(chunk->header));
	size_t size;

	if (err || !chunk_parse(input->bytes, input->size, &chunk->header))
		return err;
	size = sizeof(chunk->header) + chunk->header.stored_bytes;
	err = window_fill(input, size);
	if (err || input->size < size)
		return err;

	chunk->offset = input->offset;
	chunk->stored = input->bytes + sizeof(chunk->header);
	chunk->wants_prescans = reader->reads_ahead;
	if (reader->reads_ahead && unpacking_keep(chunk))
		return -ENOMEM;
	window_skip(input, size);
	pipeline_submit(reader->pipeline);
	return 1;
}

/* Reads chunks until the input's next bytes are no chunk, or a damaged one. */
static int read_chunks(struct reader *reader)
{
	struct unpacking *chunk;
	int more = 1, err = 0;

	while (!err) {
		while (more > 0 && (chunk = pipeline_vacancy(reader->pipeline))) {
			more = submit_chunk(reader, chunk);
			if (!reader->reads_ahead)
				break;
		}
		chunk = pipeline_take(reader->pipeline);
		if (!chunk)
			return more;
		if (!chunk->result) {
			err = window_rewind(reader->input, chunk->offset);
			/*
			 * Stop reading ahead. Damaged bytes may hold many false headers, and each
			 * would make us unpack, and then discard, a pipeline full of chunks.
			 */
			reader->reads_ahead = false;
			while (pipeline_take(reader->pipeline))
				;
			break;
		}
		err = chunk->result < 0 ? chunk->result : put_chunk(reader, chunk);
	}
	return err;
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
		int err = read_chunks(reader) ?: window_fill(input, sizeof(struct chunk_header));
		struct capture_header header;

		if (err || !input->size)
			return err;
		if (!capture_header_parse(input->bytes, input->size, &header)) {
			skip_damage(reader);
			continue;
		}

		/* A file header may follow any chunk, so files joined by cat(1) read as one. */
		reader->state->version = header.version;
		if (header.version > CAPTURE_VERSION)
			return -EPROTONOSUPPORT;
		reader->next_sequence = 0;
		reader->from_middle = false;
		reader->begins_file = true;
		window_skip(input, sizeof(header));
	}
}

int capture_read(struct window *input, struct record_sink *sink, struct capture_state *state)
{
	/* On a pipe, reading ahead would block while chunks that have arrived wait unread. */
	struct pool *pool = sink->ahead && window_is_file(input) ? sink->ahead->pool : NULL;
	struct reader reader = {
		.input = input,
		.sink = sink,
		.state = state,
		.pipeline = pool ? pipeline_new_on(pool, sizeof(struct unpacking), unpacking_run) :
				   pipeline_new(1, sizeof(struct unpacking), unpacking_run),
		.reads_ahead = pool && pool_threads(pool) > 1,
		.preamble = PREAMBLE_MAP,
		.from_middle = input->offset,
	};
	int err;

	*state = (struct capture_state){};
	err = reader.pipeline ? read_all(&reader) : -ENOMEM;

	pipeline_free(reader.pipeline, unpacking_done);
	map_clear(&reader.preamble);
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
