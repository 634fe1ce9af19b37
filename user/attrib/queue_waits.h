/* SPDX-License-Identifier: MIT */
/*
 * Lays each vCPU's wait in a run queue against the spans of that queue's CPU, to tell who held the
 * CPU meanwhile. vcpu_states.h says when waits begin and end.
 */
#ifndef ATTRIB_QUEUE_WAITS_H
#define ATTRIB_QUEUE_WAITS_H

#include "attrib/analysis.h"

struct stolen_time {
	void *waiter;
	const struct identity *holder;
	uint64_t start, end;
	uint32_t cpu;
};

/* Set the two calls. They come on the thread of a CPU's spans, and so in parallel. */
struct queue_waits {
	struct listener listener;
	/* What @who counts as: the same pointer for all that count alike. NULL if memory ran out.
	 */
	const struct identity *(*get_holder)(struct queue_waits *waits, const struct identity *who);
	int (*stolen)(struct queue_waits *waits, const struct stolen_time *part);

	struct analysis *analysis;
	struct run_queue *queues[PTWHO_MAX_CPUS];
};

/* Adds itself to @analysis. */
void queue_waits_init(struct queue_waits *waits, struct analysis *analysis);
void queue_waits_done(struct queue_waits *waits);

/* These return 0, -ENOMEM or the error of .stolen. */
int wait_begin(struct queue_waits *waits, void *waiter, uint32_t cpu, uint64_t time);
/* Adds a time before its beginning. It goes to the holder that the wait ends with. */
int wait_add_lead(struct queue_waits *waits, void *waiter, uint32_t cpu, uint64_t start,
		  uint64_t end);
/* @time may lie a few spans back. */
int wait_end(struct queue_waits *waits, void *waiter, uint32_t cpu, uint64_t time);

/* Tells the parts that are held back in case a wait ends before them. Not from a listener. */
int queue_waits_flush(struct queue_waits *waits);

#endif /* ATTRIB_QUEUE_WAITS_H */
