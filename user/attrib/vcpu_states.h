/* SPDX-License-Identifier: MIT */
/*
 * What each vCPU waits for while it is not running, as intervals. Only live vCPUs are kept.
 *
 * Steal is time in PTWHO_RUN_READY, fitted to the thread's run delay: a preemption may add a short
 * interval before the one that it began. A vCPU that polls while halted is running.
 * Time on CPUs that are not traced, and after lost sideband, is in no interval.
 */
#ifndef ATTRIB_VCPU_STATES_H
#define ATTRIB_VCPU_STATES_H

#include "attrib/analysis.h"
#include "util/map.h"

struct vcpu_interval {
	const struct identity *vcpu; /* only lent; it has no address space */
	void *sums;		     /* from .get_sums, or NULL */
	uint64_t start, end;
	int32_t tid;  /* of its thread on the host */
	uint32_t cpu; /* in whose queue it waits, or where it last ran */
	enum ptwho_run_state state;
};

struct vcpu_states {
	struct listener listener;
	/* At the end of a time ready, halted or blocked, on the thread that feeds the analysis. */
	int (*interval)(struct vcpu_states *states, const struct vcpu_interval *interval);
	/* May be NULL. The caller's own object for a vCPU, or NULL if memory ran out. */
	void *(*get_sums)(struct vcpu_states *states, const struct identity *vcpu);
	struct queue_waits *queues; /* may be NULL. Its waiters are those of .get_sums */

	struct analysis *analysis;
	struct map threads;
};

/* Adds itself to @analysis. Set .interval afterwards. */
void vcpu_states_init(struct vcpu_states *states, struct analysis *analysis);
void vcpu_states_done(struct vcpu_states *states);

/* Ends each open interval at analysis_now(): for live totals, and after analysis_finish(). */
int vcpu_states_cut(struct vcpu_states *states);

#endif /* ATTRIB_VCPU_STATES_H */
