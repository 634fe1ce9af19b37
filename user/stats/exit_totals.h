/* SPDX-License-Identifier: MIT */
/* Sums VM exits by VM and reason, and if asked, by the guest's process too. */
#ifndef STATS_EXIT_TOTALS_H
#define STATS_EXIT_TOTALS_H

#include "attrib/vm_exits.h"
#include "util/histogram.h"

/* The reason in the row for a VM's exits that were dropped because the sideband buffer was full. */
#define REASON_DROPPED (-1)

/* A process has a row for each reason, so the rows share its identity: see exit_row_identity(). */
struct exit_row {
	struct exit_row *next; /* of the same owner */
	const struct exit_owner *owner;
	uint64_t count;
	uint64_t order;		/* of first appearance */
	struct histogram times; /* from exit to re-entry, of the exits whose re-entry was seen */
	int32_t reason;
	bool selected;	/* one of its exits is of a VM or process that the selection names */
	uint8_t doubts; /* IDENTITY_DOUBTS, of any of its exits */
	char comm[PTWHO_COMM_BYTES + 1]; /* the process's name at this row's last exit */
};

struct exit_totals {
	struct vm_exits exits;
	const struct selection *selection;
	bool by_process;
	struct map owners;
	size_t row_count;
};

/* Adds itself to @analysis. */
void exit_totals_init(struct exit_totals *totals, struct analysis *analysis,
		      const struct selection *selection, bool by_process);
void exit_totals_done(struct exit_totals *totals);

/* The selected rows, most frequent first. The caller frees the array. NULL if memory ran out. */
struct exit_row **exit_totals_sorted(const struct exit_totals *totals, size_t *ret_count);

struct identity exit_row_identity(const struct exit_row *row);

#endif /* STATS_EXIT_TOTALS_H */
