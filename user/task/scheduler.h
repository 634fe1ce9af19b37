/* SPDX-License-Identifier: MIT */
/* The Linux scheduler as a source of task hooks: CPUs are executors, and threads are tasks. */
#ifndef TASK_SCHEDULER_H
#define TASK_SCHEDULER_H

#include "attrib/analysis.h"
#include "task/tracker.h"
#include "util/map.h"

struct scheduler {
	struct tracker *tracker;
	const struct analysis *analysis;
	struct map threads; /* by tid */
	struct map cpus;
	unsigned int followed; /* CPUs */
	bool open;
};

void scheduler_init(struct scheduler *scheduler, struct tracker *tracker,
		    const struct analysis *analysis);
/* Ends every run and every task. */
void scheduler_done(struct scheduler *scheduler);

/* All of these happen at the tracker's moment, and leave their errors there. */
void scheduler_put(struct scheduler *scheduler, const struct ptwho_record *record,
		   const void *payload);

/* A CPU is followed while it is traced and the scheduler is open. Else it is only remembered. */
void scheduler_set_traced(struct scheduler *scheduler, uint32_t cpu, bool traced);
void scheduler_set_open(struct scheduler *scheduler, bool open);

/* Records were lost, so who runs is not known until each CPU says. Call it while closed. */
void scheduler_forget_running(struct scheduler *scheduler);

#endif /* TASK_SCHEDULER_H */
