/* SPDX-License-Identifier: MIT */
/*
 * Counts the bytes before each CPU's first PSB. Decoding can start only at a PSB, so those bytes of
 * a ring dump are in no result, and the user should be told.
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
/* .bytes stays valid afterwards. */
void lead_in_done(struct lead_in *lead_in);

#endif /* CLI_COMMON_LEAD_IN_H */
