/* SPDX-License-Identifier: MIT */
/*
 * Every CPU's timeline, in bounded memory. An "actor" is who ran: a row of the totals, or a cause
 * of loss. When there are too many segments, time is cut into equal buckets ("grains"), and each
 * keeps only how long each actor ran in it. Keeping just a bucket's longest span would hide short
 * gaps, and actors that always run briefly.
 */
#ifndef STATS_OVERVIEW_H
#define STATS_OVERVIEW_H

#include "stats/totals.h"

#define OVERVIEW_SEGMENTS 150000

/* From ACTOR_FIRST_ROW on there is one actor for each row of the totals, by the row's .number. */
enum actor {
	ACTOR_NOBODY, /* left out by the selection */
	ACTOR_OTHERS, /* too many to tell apart */
	ACTOR_FIRST_CAUSE,
	ACTOR_FIRST_ROW = ACTOR_FIRST_CAUSE + PTWHO_GAP_CAUSES,
};

struct segment {
	uint64_t length;
	uint32_t actor;
};

/* One CPU's timeline. Its segments follow each other from .start to .end, with no holes. */
struct strip {
	uint64_t start, end;
	struct segment *segments;
	size_t count, room;
};

struct overview {
	struct listener listener;
	struct totals totals; /* BY_LEAF */
	struct strip strips[PTWHO_MAX_CPUS];
	size_t segments;
	/* The bucket size, a power of 2. Buckets begin at its multiples; 1 means exact. */
	uint64_t grain;
};

/* After this, add .listener and that of .totals to an analysis. */
void overview_init(struct overview *overview);

/* Leaves at most OVERVIEW_SEGMENTS. Returns 0 or -ENOMEM. */
int overview_finish(struct overview *overview);
void overview_done(struct overview *overview);

#endif /* STATS_OVERVIEW_H */
