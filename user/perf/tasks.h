/* SPDX-License-Identifier: MIT */
/* Follows a recording's threads and processes through its notes, and tells of them in records. */
#ifndef PERF_TASKS_H
#define PERF_TASKS_H

#include "perf/recording.h"

struct tasks {
	const struct recording *recording;
	struct record_sink *sink;
	size_t next;	      /* note */
	struct map threads;   /* by tid */
	struct map processes; /* by pid */
	struct map cpus;
};

/*
 * Every walk gives a space the same id, also after notes were added. Its root is 0 until the survey
 * has put it into .spaces.
 */
void tasks_init(struct tasks *tasks, const struct recording *recording, struct record_sink *sink);
void tasks_done(struct tasks *tasks);

/* Takes the notes up to and including @time. Returns 0, -ENOMEM or the sink's error. */
int tasks_walk(struct tasks *tasks, uint64_t time);

#endif /* PERF_TASKS_H */
