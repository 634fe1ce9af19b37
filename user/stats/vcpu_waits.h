/* SPDX-License-Identifier: MIT */
/* Sums each vCPU's time off its CPU, and what kept it waiting while it was ready. */
#ifndef STATS_VCPU_WAITS_H
#define STATS_VCPU_WAITS_H

#include "attrib/vcpu_states.h"
#include "stats/holders.h"
#include "util/histogram.h"

struct quota_time {
	uint64_t time;
	uint32_t cgroup;
};

struct vcpu_wait {
	struct waiter waiter;
	struct identity vcpu;
	uint64_t steal, halted, blocked;
	uint64_t throttled; /* the part of .steal that .quotas caused. .holders cover the rest */
	uint64_t slices;    /* how often its thread got a CPU */
	struct histogram waits; /* the steal before each of those */
	uint64_t waiting;	/* the steal since the last */
	struct map quotas;	/* of struct quota_time */
	struct map holders;	/* see vcpu_holder_of() */
	pthread_mutex_t lock;	/* guards .holders: in one epoch it may wait on several CPUs */
	bool is_alive;
};

struct vcpu_waits {
	struct vcpu_states states;
	struct queue_waits queues;
	const struct selection *selection; /* its times and CPUs count */
	struct map vcpus;		   /* of struct vcpu_wait */
};

/* Adds itself to @analysis. */
void vcpu_waits_init(struct vcpu_waits *waits, struct analysis *analysis,
		     const struct selection *selection);
void vcpu_waits_done(struct vcpu_waits *waits);

/* After analysis_finish(), before the sums are read. Returns 0 or -ENOMEM. */
int vcpu_waits_finish(struct vcpu_waits *waits);

/*
 * For live totals: call analysis_cut() and vcpu_states_cut(), read the sums, and then begin anew
 * with this. Steal whose holder is not known may then be in no holder. Returns 0 or -ENOMEM.
 */
int vcpu_waits_restart(struct vcpu_waits *waits);

/* NULL if the sideband never told of it. */
struct vcpu_wait *vcpu_waits_find(const struct vcpu_waits *waits, const struct identity *vcpu);

/* Longest first. The caller frees the array. NULL if memory ran out. */
struct quota_time **vcpu_wait_quotas(const struct vcpu_wait *wait, size_t *ret_count);

#endif /* STATS_VCPU_WAITS_H */
