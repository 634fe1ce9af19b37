// SPDX-License-Identifier: MIT
/* The columns of a chunk, past zstd's checksum. Whatever joins must also split and join again. */
#include <string.h>

#include "capture/columns.h"
#include "capture/format.h"
#include "fuzz/fuzz.h"

/* A damaged chunk may give padding that is not zero, which the writer never makes. */
static void clear_padding(uint8_t *records, size_t size)
{
	for (size_t at = 0; at < size;) {
		const struct ptwho_record *record = (const void *)(records + at);
		size_t used = sizeof(*record) + record->size;
		size_t stored = record_stored_bytes(record->size);

		require(stored <= size - at);
		memset(records + at + used, 0, stored - used);
		at += stored;
	}
}

static void require_round_trip(const uint8_t *records, size_t size)
{
	uint8_t *joined = malloc(size + COLUMNS_JOIN_SLACK), *body, *end;
	struct columns columns = {};

	require(!columns_split(&columns, records, size));
	body = malloc(sizeof(columns.sizes) + columns.capacity);
	end = mempcpy(body, columns.sizes, sizeof(columns.sizes));
	for (int i = 0; i < COLUMNS; i++)
		end = mempcpy(end, columns.starts[i], columns.sizes[i]);
	require(columns_join(joined, size, body, end - body) && !memcmp(joined, records, size));
	free(columns.buffer);
	free(body);
	free(joined);
}

/* The input is the records' size in 32 bits, and then the body. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint32_t plain_bytes;
	uint8_t *records;

	if (size < sizeof(plain_bytes))
		return 0;
	memcpy(&plain_bytes, data, sizeof(plain_bytes));
	plain_bytes %= CHUNK_MAX_BYTES;
	records = malloc(plain_bytes + COLUMNS_JOIN_SLACK);
	if (columns_join(records, plain_bytes, data + sizeof(plain_bytes),
			 size - sizeof(plain_bytes))) {
		clear_padding(records, plain_bytes);
		require_round_trip(records, plain_bytes);
	}
	free(records);
	return 0;
}
