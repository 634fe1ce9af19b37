/* SPDX-License-Identifier: MIT */
/*
 * The latest host and CPU records. The writer restates them in every chunk, so that no chunk
 * depends on another, and the reader drops the restatements.
 */
#ifndef CAPTURE_PREAMBLE_H
#define CAPTURE_PREAMBLE_H

#include <stdbool.h>
#include <stdint.h>

#include "record/sink.h"
#include "util/map.h"

#define PREAMBLE_MAX_PAYLOAD 1024

struct preamble_entry {
	struct ptwho_record record;
	uint8_t payload[PREAMBLE_MAX_PAYLOAD];
	uint64_t chunks; /* 1 + the sequence number of the last chunk that it was written to */
};

/* The key is the CPU, or PTWHO_NO_CPU for the host. */
#define PREAMBLE_MAP MAP_OF(uint32_t, struct preamble_entry)

static inline bool is_preamble(const struct ptwho_record *record)
{
	if (record->size > PREAMBLE_MAX_PAYLOAD)
		return false;
	return record->type == PTWHO_RECORD_HOST ||
	       (record->type == PTWHO_RECORD_CPU && record->cpu < PTWHO_MAX_CPUS);
}

static inline struct preamble_entry *preamble_get(struct map *preamble,
						  const struct ptwho_record *record)
{
	uint32_t key = record->type == PTWHO_RECORD_HOST ? PTWHO_NO_CPU : record->cpu;

	return map_get(preamble, &key);
}

static inline void preamble_set(struct preamble_entry *entry, const struct ptwho_record *record,
				const void *payload)
{
	entry->record = *record;
	record_read(entry->payload, record->size, record, payload);
}

#endif /* CAPTURE_PREAMBLE_H */
