/* SPDX-License-Identifier: MIT */
/* The PTWRITE words of ptwho/marker.h as a source of task hooks. */
#ifndef TASK_MARKERS_H
#define TASK_MARKERS_H

#include "task/tracker.h"
#include "util/map.h"

/*
 * Any guest can invent ids, so to bound memory, new ones are dropped once this many tasks and
 * executors are live.
 */
#define MAX_MARKED (1u << 18)

struct markers {
	struct tracker *tracker;
	const struct ptwho_host *host;
	struct map programs;
	uint64_t live;
	uint64_t dropped; /* markers over MAX_MARKED, or written in unattributed time */
};

/* Whether a PTWRITE word is from ptwho_mark_trigger(). Its code is then in the low 32 bits. */
bool marker_is_trigger(uint64_t word);

void markers_init(struct markers *markers, struct tracker *tracker, const struct ptwho_host *host);
/* Ends every run and every task. */
void markers_done(struct markers *markers);

/* The calls below take effect at the tracker's current time, and set its .error on failure. */

/* Ignores a PTWRITE word that is not a marker. */
void markers_put(struct markers *markers, const struct identity *who, uint64_t word);
/* Ends the runs of the executors whose last marker was on @cpu. */
void markers_cut(struct markers *markers, uint32_t cpu);
/* The same for a gap in the trace. The lost markers may concern any task: see tracker_doubt(). */
void markers_gap(struct markers *markers, uint32_t cpu);
void markers_end_space(struct markers *markers, uint64_t vm_id, uint64_t cr3);
void markers_end_vm(struct markers *markers, uint64_t vm_id);

#endif /* TASK_MARKERS_H */
