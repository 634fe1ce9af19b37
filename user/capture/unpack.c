// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "capture/columns.h"
#include "capture/unpack.h"
#include "record/sink.h"
#include "util/array.h"

/* Enough tokens for a chunk of nothing but PIPs. The analysis itself scans what does not fit. */
#define CHUNK_TOKENS (100u << 10)

/* Shorter trace records are not prescanned: handing over the result would cost more. */
#define PRESCAN_BYTES (4u << 10)

/* All sizes are checked before any record is passed on, so a chunk is used whole or not at all. */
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

/*
 * Scans with the CPUID signature of the last CPU record, since a host's CPUs nearly always share
 * one. The analysis ignores a prescan whose signature is not its CPU's.
 */
static void prescan_records(struct unpacking *unpacking)
{
	struct ptwho_cpu cpu = {};
	size_t tokens = 0;

	for (size_t at = 0;
	     at < unpacking->header.plain_bytes && unpacking->prescan_count < CHUNK_PRESCANS;) {
		const struct ptwho_record *record = (const void *)(unpacking->plain + at);
		struct prescan *prescan = &unpacking->prescans[unpacking->prescan_count];

		if (record->type == PTWHO_RECORD_CPU)
			record_read(&cpu, sizeof(cpu), record, record + 1);
		if (record->type == PTWHO_RECORD_TRACE && record->size >= PRESCAN_BYTES &&
		    prescan_run(prescan, (const uint8_t *)(record + 1), record->size,
				record->offset, cpu.signature, unpacking->tokens + tokens,
				CHUNK_TOKENS - tokens)) {
			tokens += prescan->count;
			unpacking->prescan_count++;
		}
		at += record_stored_bytes(record->size);
	}
}

static bool unpack_records(struct unpacking *unpacking)
{
	const struct chunk_header *header = &unpacking->header;
	size_t size = ZSTD_decompressDCtx(unpacking->zstd, unpacking->plain, header->plain_bytes,
					  unpacking->stored, header->stored_bytes);

	return size == header->plain_bytes && records_fit(unpacking->plain, size);
}

/* The format allows the columns no more bytes than the records that they stand for. */
static bool unpack_columns(struct unpacking *unpacking)
{
	const struct chunk_header *header = &unpacking->header;
	size_t size = ZSTD_decompressDCtx(unpacking->zstd, unpacking->columns, header->plain_bytes,
					  unpacking->stored, header->stored_bytes);

	return !ZSTD_isError(size) &&
	       columns_join(unpacking->plain, header->plain_bytes, unpacking->columns, size);
}

static int unpack(struct unpacking *unpacking)
{
	const struct chunk_header *header = &unpacking->header;
	bool has_columns = header->kind == CHUNK_COLUMNS;

	if (header->kind >= CHUNK_KINDS)
		return 1;
	unpacking->zstd = unpacking->zstd ?: ZSTD_createDCtx();
	if (!unpacking->zstd || array_reserve(&unpacking->plain, &unpacking->plain_capacity,
					      header->plain_bytes + COLUMNS_JOIN_SLACK))
		return -ENOMEM;
	if (has_columns &&
	    array_reserve(&unpacking->columns, &unpacking->columns_capacity, header->plain_bytes))
		return -ENOMEM;
	if (!(has_columns ? unpack_columns(unpacking) : unpack_records(unpacking)))
		return 0;

	if (unpacking->wants_prescans && !unpacking->tokens)
		unpacking->tokens = malloc(CHUNK_TOKENS * sizeof(*unpacking->tokens));
	if (unpacking->wants_prescans && unpacking->tokens)
		prescan_records(unpacking);
	return 1;
}

void unpacking_run(void *job)
{
	struct unpacking *unpacking = job;

	unpacking->prescan_count = 0;
	unpacking->result = unpack(unpacking);
}

int unpacking_keep(struct unpacking *unpacking)
{
	size_t size = unpacking->header.stored_bytes;

	if (array_reserve(&unpacking->copy, &unpacking->copy_capacity, size + 1))
		return -ENOMEM;
	unpacking->stored = memcpy(unpacking->copy, unpacking->stored, size);
	return 0;
}

void unpacking_done(void *job)
{
	struct unpacking *unpacking = job;

	ZSTD_freeDCtx(unpacking->zstd);
	free(unpacking->plain);
	free(unpacking->copy);
	free(unpacking->columns);
	free(unpacking->tokens);
}
