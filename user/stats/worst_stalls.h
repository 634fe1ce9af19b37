/* SPDX-License-Identifier: MIT */
/* Keeps the longest of the selected stalls, in memory that does not grow with the input. */
#ifndef STATS_WORST_STALLS_H
#define STATS_WORST_STALLS_H

#include "stats/stalls.h"

struct worst_stalls {
	struct stalls finder;
	/* A stall is selected, whole, if it overlaps the selected time. */
	const struct selection *selection;
	uint64_t min_length; /* in ns */
	size_t limit;

	struct stall **stalls; /* longest first, and of equal ones the earlier */
	size_t count, capacity;
};

/* By all but its time. */
bool stall_is_selected(const struct selection *selection, const struct stall *stall);

/* As stalls_init(). Read the result after vcpu_states_finish() and stalls_finish(). */
void worst_stalls_init(struct worst_stalls *worst, struct vcpu_states *states,
		       const struct selection *selection, uint64_t min_length, size_t limit);
void worst_stalls_done(struct worst_stalls *worst);

#endif /* STATS_WORST_STALLS_H */
