/* SPDX-License-Identifier: MIT */
/*
 * The totals of the host's processes, in 64 bytes each. A build host starts a million in an hour,
 * and as rows of a table those would take ten times the memory. Zero-initialise it.
 */
#ifndef STATS_PROCESS_LIST_H
#define STATS_PROCESS_LIST_H

#include "stats/totals.h"

struct process_list {
	struct process_sums *processes;
	size_t count, capacity;
	size_t joined; /* .count when no process last appeared twice */
};

/* For totals.take_process. Returns 0 or -ENOMEM. */
int process_list_add(struct process_list *list, const struct row *part);

/* Joins the parts of each process. Call it before you read .count and the rows. */
void process_list_join(struct process_list *list);
struct row process_list_row(const struct process_list *list, size_t index);

void process_list_done(struct process_list *list);

#endif /* STATS_PROCESS_LIST_H */
