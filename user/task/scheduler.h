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
	unsigned int followed; /* how many CPUs are followed */
	bool open;
};

void scheduler_init(struct scheduler *scheduler, struct tracker *tracker,
		    const struct analysis *analysis);
/* Ends every run and every task. */
void scheduler_done(struct scheduler *scheduler);

/* The calls below take effect at the tracker's current time, and set its .error on failure. */
void scheduler_put(struct scheduler *scheduler, const struct ptwho_record *record,
		   const void *payload);

/*
 * A CPU is followed, and hooks are called for it, while it is traced and the scheduler is open. The
 * scheduler is open within the selected time, except in a sideband gap. For other CPUs, only the
 * running thread is noted.
 */
void scheduler_set_traced(struct scheduler *scheduler, uint32_t cpu, bool traced);
void scheduler_set_open(struct scheduler *scheduler, bool open);

/*
 * After lost records, each CPU's running thread is unknown until a switch or a thread dump names
 * it. Call this while the scheduler is closed.
 */
void scheduler_forget_running(struct scheduler *scheduler);

#endif /* TASK_SCHEDULER_H */
