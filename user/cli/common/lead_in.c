// SPDX-License-Identifier: MIT
#include "cli/common/lead_in.h"
#include "packet/scan.h"
#include "util/util.h"

static int look_for_psb(struct lead_in *lead_in, uint32_t cpu, const uint8_t *bytes, size_t size)
{
	struct scanner *scanner = map_get(&lead_in->scanners, &cpu);
	struct token tokens[SCAN_MIN_TOKENS];
	uint64_t counted;
	size_t used;

	if (!scanner)
		return -ENOMEM;
	counted = scanner->offset;
	if (!counted)
		scanner_init(scanner, SCAN_SCALAR, 0);
	if (!scanner_feed(scanner, bytes, size, tokens, ARRAY_SIZE(tokens), &used)) {
		lead_in->bytes += size;
		return 0;
	}
	/* The PSB may have begun in the record before. */
	lead_in->bytes += tokens[0].offset - counted;
	lead_in->synced[cpu / 64] |= 1ull << cpu % 64;
	map_remove(&lead_in->scanners, scanner);
	return 0;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct lead_in *lead_in = container_of(sink, struct lead_in, sink);
	uint32_t cpu = record->cpu;

	if (record->type == PTWHO_RECORD_TRACE && cpu < PTWHO_MAX_CPUS &&
	    !(lead_in->synced[cpu / 64] >> cpu % 64 & 1)) {
		int err = look_for_psb(lead_in, cpu, payload, record->size);

		if (err)
			return err;
	}
	return record_put(lead_in->next, record, payload);
}

void lead_in_init(struct lead_in *lead_in, struct record_sink *next)
{
	*lead_in = (struct lead_in){
		.sink = { put, next->ahead },
		.next = next,
		.scanners = MAP_OF(uint32_t, struct scanner),
	};
}

void lead_in_done(struct lead_in *lead_in)
{
	map_clear(&lead_in->scanners);
}
