/* SPDX-License-Identifier: MIT */
/*
 * Counts the bytes before each CPU's first PSB. Packets can only be told apart from a PSB on, so
 * what a ring dump holds before one is in no result, and the reader should hear of it.
 */
#ifndef CLI_COMMON_LEAD_IN_H
#define CLI_COMMON_LEAD_IN_H

#include <stdint.h>

#include "record/sink.h"
#include "util/map.h"

struct lead_in {
	struct record_sink sink; /* passes every record on */
	struct record_sink *next;
	struct map scanners;		      /* by CPU, until it has found a PSB */
	uint64_t synced[PTWHO_MAX_CPUS / 64]; /* a bit for each CPU that has */
	uint64_t bytes;
};

void lead_in_init(struct lead_in *lead_in, struct record_sink *next);
/* Leaves .bytes. */
void lead_in_done(struct lead_in *lead_in);

#endif /* CLI_COMMON_LEAD_IN_H */
