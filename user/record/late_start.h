/* SPDX-License-Identifier: MIT */
/*
 * A sink that joins a flight recorder's parts into one recording. It drops each CPU's trace from
 * before .since, where there is no sideband to explain it, and the CPU and clock records that each
 * later part repeats.
 */
#ifndef RECORD_LATE_START_H
#define RECORD_LATE_START_H

#include "record/sink.h"

struct late_start {
	struct record_sink sink;
	struct record_sink *next;
	uint64_t since;
	bool described[PTWHO_MAX_CPUS];
	uint64_t last_clock[PTWHO_MAX_CPUS]; /* or 0 before the start */
};

void late_start_init(struct late_start *late, uint64_t since, struct record_sink *next);

#endif /* RECORD_LATE_START_H */
