/* SPDX-License-Identifier: MIT */
/*
 * Counts a live source's records, and the losses that they report, without decoding the trace.
 * So it cannot see an overflow inside the CPU, which shows only as an OVF packet.
 */
#ifndef RECORD_TALLY_H
#define RECORD_TALLY_H

#include <stdbool.h>
#include <stdint.h>

#include "record/sink.h"

struct tally_loss {
	uint64_t count; /* a gap that lasts several ticks counts once */
	uint64_t ns;	/* of whole ticks, summed over CPUs: an upper bound */
};

struct tally_cpu {
	uint64_t last_clock; /* 0 before the first */
	uint32_t gap;	     /* the cause of the gap in this tick */
	uint32_t last_gap;   /* and in the tick before */
};

struct tally {
	struct record_sink sink;
	struct record_sink *next;

	unsigned int cpus;
	uint64_t first_clock, last_clock;
	uint64_t trace_bytes;
	uint64_t sideband_records;
	uint64_t sideband_dropped;
	struct tally_loss losses[PTWHO_GAP_CAUSES];

	struct tally_cpu per_cpu[PTWHO_MAX_CPUS];
};

/* Records that go to tally->sink go on to @next, and count if it takes them. */
void tally_init(struct tally *tally, struct record_sink *next);

#endif /* RECORD_TALLY_H */
