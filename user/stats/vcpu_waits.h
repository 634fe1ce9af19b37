/* SPDX-License-Identifier: MIT */
/* Sums each vCPU's time off its CPU, and who had the CPU while it was ready. */
#ifndef STATS_VCPU_WAITS_H
#define STATS_VCPU_WAITS_H

#include <pthread.h>

#include "attrib/queue_waits.h"
#include "attrib/vcpu_states.h"

/* Another vCPU, in its guest or not; a process of the host; or unknown. */
struct holder {
	const struct identity *who;
	uint64_t time;
	uint64_t named_at; /* the end of the time that .who is from */
};

struct vcpu_wait {
	struct identity vcpu;
	uint64_t steal, halted, blocked;
	struct map holders;
	pthread_mutex_t lock; /* guards .holders: in one epoch it may wait on several CPUs */
};

struct vcpu_waits {
	struct vcpu_states states;
	struct queue_waits queues;
	const struct selection *selection; /* its times and CPUs count */
	struct map vcpus;		   /* of struct vcpu_wait */
	struct map holders;		   /* has only keys: the identities that holders point to */
	pthread_mutex_t lock;		   /* guards .holders */
};

/* Adds itself to @analysis. Call vcpu_states_cut() before reading the sums. */
void vcpu_waits_init(struct vcpu_waits *waits, struct analysis *analysis,
		     const struct selection *selection);
void vcpu_waits_done(struct vcpu_waits *waits);

/* NULL if the sideband never told of it. */
struct vcpu_wait *vcpu_waits_find(const struct vcpu_waits *waits, const struct identity *vcpu);

/* Longest first. The caller frees the array. NULL if memory ran out. */
struct holder **vcpu_wait_holders(const struct vcpu_wait *wait, size_t *ret_count);

#endif /* STATS_VCPU_WAITS_H */
