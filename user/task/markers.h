/* SPDX-License-Identifier: MIT */
/* The PTWRITE words of ptwho/marker.h as a source of task hooks. */
#ifndef TASK_MARKERS_H
#define TASK_MARKERS_H

#include "task/tracker.h"
#include "util/map.h"

/* Any guest can make up ids. Past this many live tasks and executors, new ones are dropped. */
#define MAX_MARKED (1u << 18)

struct markers {
	struct tracker *tracker;
	const struct ptwho_host *host;
	struct map programs;
	uint64_t live;
	uint64_t dropped; /* for the limit, or since nobody is known to have run */
};

void markers_init(struct markers *markers, struct tracker *tracker, const struct ptwho_host *host);
/* Ends every run and every task. */
void markers_done(struct markers *markers);

/* All of these happen at the tracker's moment, and leave their errors there. */

/* Steps over a word that is no marker. */
void markers_put(struct markers *markers, const struct identity *who, uint64_t word);
/* Ends the runs that were last heard of on this CPU. */
void markers_cut(struct markers *markers, uint32_t cpu);
/* The same, where markers are missing that might have told of any task. */
void markers_gap(struct markers *markers, uint32_t cpu);
void markers_end_space(struct markers *markers, uint64_t vm_id, uint64_t root);
void markers_end_vm(struct markers *markers, uint64_t vm_id);

#endif /* TASK_MARKERS_H */
