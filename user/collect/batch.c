// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "capture/format.h"
#include "collect/batch.h"
#include "util/util.h"

struct batch *batch_new(const struct ptwho_record *record)
{
	size_t capacity = max_u64(BATCH_BYTES, record_stored_bytes(record->size));
	struct batch *batch = malloc(sizeof(*batch) + capacity);

	if (batch)
		*batch = (struct batch){ .holders = 1, .capacity = capacity };
	return batch;
}

bool batch_append(struct batch *batch, const struct ptwho_record *record, const void *payload)
{
	size_t size = record_stored_bytes(record->size);
	char *to = (char *)batch->records + batch->size;

	if (size > batch->capacity - batch->size)
		return false;
	memcpy(to, record, sizeof(*record));
	record_read(to + sizeof(*record), size - sizeof(*record), record, payload);
	batch->begins_part |= record->type == PTWHO_RECORD_HOST;
	batch->ends_part = record->type == PTWHO_RECORD_END;
	batch->size += size;
	return true;
}

struct batch *batch_seal(struct batch *batch)
{
	batch->capacity = batch->size;
	return realloc(batch, batch_bytes(batch)) ?: batch;
}

void batch_release(struct batch *batch)
{
	if (batch && !--batch->holders)
		free(batch);
}

int batch_replay(const struct batch *batch, struct record_sink *sink)
{
	int err = 0;

	for (size_t at = 0; at < batch->size && !err;) {
		const struct ptwho_record *record =
			(const void *)((const char *)batch->records + at);

		err = record_put(sink, record, record + 1);
		at += record_stored_bytes(record->size);
	}
	return err;
}
