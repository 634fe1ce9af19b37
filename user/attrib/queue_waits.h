/* SPDX-License-Identifier: MIT */
/*
 * Lays each vCPU's wait in a run queue against the spans of that queue's CPU, to tell who held the
 * CPU meanwhile. vcpu_states.h says when waits begin and end.
 */
#ifndef ATTRIB_QUEUE_WAITS_H
#define ATTRIB_QUEUE_WAITS_H

#include <pthread.h>

#include "attrib/analysis.h"
#include "util/map.h"

/* Embed it in what you sum into. It must stay until the analysis has settled after its last wait.
 */
struct waiter {
	uint64_t vm_id;
	int32_t vcpu;
	bool is_ignored; /* set it when its holders turn out not to be wanted, to spare the work */
};

struct stolen_time {
	struct waiter *waiter;
	const struct identity *holder; /* valid until queue_waits_renew() */
	uint64_t start, end;
	uint32_t cpu;
};

/* Set the two calls. They come on the thread of a CPU's spans, and so in parallel. */
struct queue_waits {
	struct listener listener;
	/* What @who counts as. */
	struct identity (*holder_of)(const struct identity *who);
	/* Time that no span covers, or only one of the waiter's own, is not told. */
	int (*stolen)(struct queue_waits *waits, const struct stolen_time *part);

	struct analysis *analysis;
	struct map holders;   /* has only keys: the identities that .holder_of has given */
	pthread_mutex_t lock; /* guards .holders */
	uint64_t generation;  /* of .holders */
	struct run_queue *queues[PTWHO_MAX_CPUS];
};

/* Adds itself to @analysis. */
void queue_waits_init(struct queue_waits *waits, struct analysis *analysis);
void queue_waits_done(struct queue_waits *waits);

/* These return 0, -ENOMEM or the error of .stolen. */
int wait_begin(struct queue_waits *waits, struct waiter *waiter, uint32_t cpu, uint64_t time);
/* Adds a time before its beginning. It goes to the holder that the wait ends with. */
int wait_add_lead(struct queue_waits *waits, struct waiter *waiter, uint32_t cpu, uint64_t start,
		  uint64_t end);
/* @time may lie a few spans back. All of the wait has been told when the analysis has settled. */
int wait_end(struct queue_waits *waits, struct waiter *waiter, uint32_t cpu, uint64_t time);

/* The calls that follow are not for the time in which an epoch is being taken. */

/* Tells the parts that are held back in case a wait ends before them. */
int queue_waits_flush(struct queue_waits *waits);

/*
 * Bounds memory: forgets the holders of the waits that are over. The former ones stay in @ret_old
 * for the caller to clear, after it has passed each pointer that it keeps to queue_waits_keep().
 * Both return 0 or -ENOMEM.
 */
int queue_waits_renew(struct queue_waits *waits, struct map *ret_old);
int queue_waits_keep(struct queue_waits *waits, const struct identity **holder);

#endif /* ATTRIB_QUEUE_WAITS_H */
