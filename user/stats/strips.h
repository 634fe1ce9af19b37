/* SPDX-License-Identifier: MIT */
/*
 * Timelines in bounded memory. An "actor" is who ran: a row of the totals, or a cause of loss. When
 * there are too many segments, time is cut into equal buckets ("grains"), and each keeps only how
 * long each actor ran in it. Keeping just a bucket's longest span would hide short gaps, and actors
 * that always run briefly.
 */
#ifndef STATS_STRIPS_H
#define STATS_STRIPS_H

#include <stddef.h>

#include "attrib/span.h"

/* From ACTOR_FIRST_ROW on there is one actor for each row of the totals, by the row's .number. */
enum actor {
	ACTOR_NOBODY, /* between the intervals that were added */
	ACTOR_OTHERS, /* too many to tell apart */
	ACTOR_FIRST_CAUSE,
	ACTOR_FIRST_ROW = ACTOR_FIRST_CAUSE + PTWHO_GAP_CAUSES,
};

struct segment {
	uint64_t length;
	uint32_t actor;
};

/* One timeline. Its segments follow each other from .start to .end, with no holes. */
struct strip {
	uint64_t start, end;
	struct segment *segments;
	size_t count, room;
};

struct strips {
	struct strip *at;
	size_t count, capacity;
	size_t segments, budget;
	/* The bucket size, a power of 2. Buckets begin at its multiples; 1 means exact. */
	uint64_t grain;
};

/* At four times @budget, the segments are brought down to it. */
static inline void strips_init(struct strips *strips, size_t budget)
{
	*strips = (struct strips){ .budget = budget, .grain = 1 };
}

void strips_done(struct strips *strips);

/* Adds what lies past the end of strip @index. This and strips_shrink() return 0 or -ENOMEM. */
int strips_add(struct strips *strips, size_t index, uint64_t start, uint64_t end, uint32_t actor);

/* Leaves at most that many segments. Call it after the last strips_add(). */
int strips_shrink(struct strips *strips, size_t segments);

void strips_clear(struct strips *strips, size_t index);

#endif /* STATS_STRIPS_H */
