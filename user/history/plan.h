/* SPDX-License-Identifier: MIT */
/* Chooses the intervals that answer for a range, so that no time is in two of them. */
#ifndef HISTORY_PLAN_H
#define HISTORY_PLAN_H

#include "history/source.h"

struct candidate {
	struct interval interval;
	void *file; /* where the source found it */
	enum tier tier;
	bool is_chosen;
};

/* Start from all zeros, and free .candidates. */
struct plan {
	/* By tier, finest first. Of two that overlap, the later wins. */
	struct candidate *candidates;
	size_t count, capacity;
};

/* These return 0 or -ENOMEM. */
int plan_add(struct plan *plan, enum tier tier, const struct interval *interval, void *file);
/* Does what a source's .plan() has to, given the intervals of the hours that @range touches. */
int plan_choose(struct plan *plan, struct history_range *range);

static inline bool interval_overlaps(const struct interval *interval, int64_t from, int64_t to)
{
	return interval->date < to && interval_end_date(interval) > from;
}

/* The same for all dates within one step. */
static inline int64_t range_step_of(const struct history_range *range, int64_t date)
{
	return range->step ? round_date_down(date - range->origin, range->step) : 0;
}

#endif /* HISTORY_PLAN_H */
