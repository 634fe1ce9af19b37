/* SPDX-License-Identifier: MIT */
/*
 * What each vCPU waits for while it is not running, as intervals. Only live vCPUs are kept.
 *
 * Steal is time in PTWHO_RUN_READY, fitted to the thread's run delay: a preemption may add a short
 * interval before the one that it began. A vCPU that polls while halted is running.
 * Time on CPUs that are not traced, and during and after lost sideband, is in no interval.
 */
#ifndef ATTRIB_VCPU_STATES_H
#define ATTRIB_VCPU_STATES_H

#include "attrib/queue_waits.h"

struct vcpu_interval {
	const struct identity *vcpu; /* only lent; it has no address space */
	struct waiter *sums;	     /* from .get_sums, or NULL */
	uint64_t start, end;
	int32_t tid;  /* of its thread on the host */
	uint32_t cpu; /* in whose queue it waits, or where it last ran */
	enum ptwho_run_state state;
	uint32_t quota; /* if it is ready but throttled, the cgroup whose quota is used up */
	bool is_held; /* it is ready and known not to be throttled, so whoever has the CPU holds it
		       */
};

enum vcpu_news {
	VCPU_CHANGES,  /* to PTWHO_RUN_UNKNOWN, if sideband is lost or the recording ends */
	VCPU_IS_FOUND, /* a dump tells its state, which began earlier */
	VCPU_IS_GONE,
};

/* Hears each change at the time of its record. The interval is the one that begins. */
struct vcpu_watcher {
	int (*change)(struct vcpu_watcher *watcher, enum vcpu_news news,
		      const struct vcpu_interval *next);
	/* At least the exits that a listener with .times_exits hears. */
	int (*exit)(struct vcpu_watcher *watcher, const struct identity *vcpu,
		    const struct ptwho_record *record, const struct ptwho_vm_exit *exit);
};

/* Each call may be NULL. They come on the thread that feeds the analysis. */
struct vcpu_states {
	struct listener listener;
	/* At the end of a time ready, halted or blocked. */
	int (*interval)(struct vcpu_states *states, const struct vcpu_interval *interval);
	/* It has got a CPU. The interval is the one that begins. */
	int (*scheduled)(struct vcpu_states *states, const struct vcpu_interval *next);
	/* The caller's own object for a vCPU, or NULL if memory ran out. */
	struct waiter *(*get_sums)(struct vcpu_states *states, const struct identity *vcpu);
	void (*put_sums)(struct vcpu_states *states, struct waiter *sums);
	/* Hears of the steal that is not throttling. Its waiters are those of .get_sums. */
	struct queue_waits *queues;
	struct vcpu_watcher *watcher;

	struct analysis *analysis;
	uint64_t named_at_change; /* the owners' count of changes when .threads got their names */
	struct map threads;
	unsigned int gaps;		  /* losses of sideband that are in force */
	uint64_t throttles_unknown_until; /* after a loss */
	uint32_t cpu_limit;		  /* above the number of each of .cpus */
	struct scheduled_cpu *cpus[PTWHO_MAX_CPUS];
};

/* Adds itself to @analysis. Set the calls afterwards. */
void vcpu_states_init(struct vcpu_states *states, struct analysis *analysis);
void vcpu_states_done(struct vcpu_states *states);

/* For live totals: ends each open interval at analysis_now(), and opens the next. */
int vcpu_states_cut(struct vcpu_states *states);
/* After analysis_finish(): ends each for good. */
int vcpu_states_finish(struct vcpu_states *states);

#endif /* ATTRIB_VCPU_STATES_H */
