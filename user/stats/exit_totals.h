/* SPDX-License-Identifier: MIT */
/* Sums VM exits by VM and reason, and if asked, by the guest's process too. */
#ifndef STATS_EXIT_TOTALS_H
#define STATS_EXIT_TOTALS_H

#include "attrib/vm_exits.h"
#include "util/histogram.h"

/* The row of a VM's exits that found no room in the sideband. */
#define REASON_DROPPED (-1)

struct exit_row {
	struct identity who;
	int32_t reason;
	uint64_t count;
	struct histogram times; /* to re-entry, of those for which it is known */
	uint64_t order;		/* of first appearance */
};

struct exit_totals {
	struct vm_exits exits;
	const struct selection *selection;
	bool by_process;
	struct map rows;
	uint64_t count, dropped;
};

/* Adds itself to @analysis. */
void exit_totals_init(struct exit_totals *totals, struct analysis *analysis,
		      const struct selection *selection, bool by_process);
void exit_totals_done(struct exit_totals *totals);

/* The rows, most frequent first. The caller frees the array. NULL if memory ran out. */
struct exit_row **exit_totals_sorted(const struct exit_totals *totals, size_t *ret_count);

#endif /* STATS_EXIT_TOTALS_H */
