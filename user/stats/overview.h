/* SPDX-License-Identifier: MIT */
/*
 * Every CPU's timeline in bounded memory. When there are too many segments, time is cut into
 * grains, and each grain keeps only how long each actor ran in it. Unlike keeping the longest span,
 * that loses no actor that always runs briefly, and no gap.
 */
#ifndef STATS_OVERVIEW_H
#define STATS_OVERVIEW_H

#include "stats/totals.h"

#define OVERVIEW_SEGMENTS 150000

/* After these comes one for each row of the totals, by the row's .order. */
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

/* Its segments follow each other from .start to .end. */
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
	uint64_t grain; /* a power of 2. Grains begin at its multiples; 1 means that all is exact */
};

/* Then add .listener to an analysis. */
void overview_init(struct overview *overview);

/* Leaves at most OVERVIEW_SEGMENTS. Returns 0 or -ENOMEM. */
int overview_finish(struct overview *overview);
void overview_done(struct overview *overview);

#endif /* STATS_OVERVIEW_H */
