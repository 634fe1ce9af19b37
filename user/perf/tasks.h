/* SPDX-License-Identifier: MIT */
/* Tracks a perf.data's threads and processes through its notes, and sends our sideband records. */
#ifndef PERF_TASKS_H
#define PERF_TASKS_H

#include "perf/recording.h"

/*
 * An address space's id is 1 plus the .order of the fork or exec note that created it. For one that
 * is older than the trace, it is this plus the pid.
 */
#define OLDER_SPACES (1ull << 32)

struct tasks {
	const struct recording *recording;
	struct record_sink *sink;
	size_t next;	      /* the index of the next note */
	struct map threads;   /* by tid */
	struct map processes; /* by pid */
	struct map cpus;
};

/*
 * Every walk over the notes gives an address space the same id, even after notes were added. Its
 * CR3 is 0 until the survey has put it into recording->spaces.
 */
void tasks_init(struct tasks *tasks, const struct recording *recording, struct record_sink *sink);
void tasks_done(struct tasks *tasks);

/* Takes the notes up to and including @time. Returns 0, -ENOMEM or the sink's error. */
int tasks_walk(struct tasks *tasks, uint64_t time);

#endif /* PERF_TASKS_H */
