/* SPDX-License-Identifier: MIT */
/* Sums each task's run time, waits, polls and missed deadlines from the task hooks. */
#ifndef TASK_TASK_TOTALS_H
#define TASK_TASK_TOTALS_H

#include "task/lifecycle.h"
#include "util/map.h"

struct task_row {
	struct ptwho_task task; /* as it ended. Its context is not kept */
	struct identity who;
	uint64_t run_time, wait_time, polls, missed;
	uint64_t longest_poll, longest_poll_start;
	uint64_t waits, median_wait, p99_wait, worst_wait; /* percentiles are within 1% */
	bool had_deadline;
};

struct task_totals {
	struct ptwho_task_hooks hooks; /* for lifecycle_new() */
	struct map live;	       /* by serial */
	struct task_row *rows;	       /* of the tasks that have ended, and had run or waited */
	size_t count, capacity;
};

/* A task gets a row if it ever matches the selection. */
void task_totals_init(struct task_totals *totals);
void task_totals_done(struct task_totals *totals);

/* After lifecycle_finish(): tasks from markers first, and then by run time. */
void task_totals_sort(struct task_totals *totals);

#endif /* TASK_TASK_TOTALS_H */
