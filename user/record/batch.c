// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "packet/wraps.h"
#include "record/batch.h"
#include "util/util.h"

int batcher_flush(struct batcher *batcher)
{
	struct batch *batch = batcher->batch;
	int err;

	if (!batch)
		return 0;
	batcher->batch = NULL;
	batch->capacity = batch->size;
	batch = realloc(batch, batch_bytes(batch)) ?: batch;
	err = batcher->publish(batcher, batch);
	batch_release(batch);
	return err;
}

int batcher_begin_part(struct batcher *batcher)
{
	batcher->begins_part = true;
	return batcher_flush(batcher);
}

/* Makes sure that the open batch has room for a record with this much payload. */
static int make_room(struct batcher *batcher, uint32_t payload_size)
{
	size_t size = record_stored_bytes(payload_size), capacity = max_u64(BATCH_BYTES, size);
	struct batch *batch = batcher->batch;
	int err;

	if (batch && size <= batch->capacity - batch->size)
		return 0;
	err = batcher_flush(batcher);
	if (err)
		return err;
	batch = malloc(sizeof(*batch) + capacity);
	if (!batch)
		return -ENOMEM;
	*batch = (struct batch){ 1, batcher->begins_part, .capacity = capacity };
	batcher->begins_part = false;
	batcher->batch = batch;
	return 0;
}

static int append(struct batcher *batcher, const struct ptwho_record *record, const void *payload)
{
	bool is_trace = record->type == PTWHO_RECORD_TRACE;
	int err = make_room(batcher, record->size + (is_trace ? WRAPS_OVERHEAD : 0));
	struct batch *batch = batcher->batch;
	struct ptwho_record *stored;
	size_t size;

	if (err)
		return err;
	stored = (void *)((char *)batch->records + batch->size);
	*stored = *record;
	if (is_trace)
		stored->size = wraps_pack((uint8_t *)(stored + 1), payload, record->size);
	else
		record_read(stored + 1, record->size, record, payload);

	size = record_stored_bytes(stored->size);
	batch->ends_part = record->type == PTWHO_RECORD_END;
	batch->size += size;
	batcher->bytes += size;
	if (record_is_of_stream(record)) {
		batch->trace_size += size;
		batcher->trace_bytes += size;
	}
	return 0;
}

int batcher_put(struct batcher *batcher, const struct ptwho_record *record, const void *payload)
{
	struct ptwho_record slice;
	int err = 0;

	if (record->type != PTWHO_RECORD_TRACE)
		return append(batcher, record, payload);

	slice = *record;
	for (size_t done = 0; done < record->size && !err; done += slice.size) {
		slice.offset = record->offset + done;
		slice.size = min_u64(record->size - done, WRAPS_MAX_BYTES);
		err = append(batcher, &slice, (const uint8_t *)payload + done);
	}
	return err;
}

void batch_release(struct batch *batch)
{
	if (batch && !--batch->holders)
		free(batch);
}

static int replay_trace(const struct ptwho_record *stored, struct record_sink *sink)
{
	struct ptwho_record record = *stored;
	struct wraps_buffer buffer;
	const uint8_t *bytes = wraps_unpack(&buffer, (const uint8_t *)(stored + 1), &record.size);

	return record_put(sink, &record, bytes);
}

int batch_replay(const struct batch *batch, struct record_sink *sink)
{
	int err = 0;

	for (size_t at = 0; at < batch->size && !err;) {
		const struct ptwho_record *record =
			(const void *)((const char *)batch->records + at);

		if (record->type == PTWHO_RECORD_TRACE)
			err = replay_trace(record, sink);
		else
			err = record_put(sink, record, record + 1);
		at += record_stored_bytes(record->size);
	}
	return err;
}
