/* SPDX-License-Identifier: MIT */
/*
 * Finds stalls. One lasts from a VM exit that asked for no sleep, or from the wake of a halted
 * vCPU, until the next entry. The sideband gives its length and its parts. The spans tell who was
 * waiting and who held the CPU, which is worked out only for the stalls that are wanted.
 */
#ifndef STATS_STALLS_H
#define STATS_STALLS_H

#include "attrib/exit_causes.h"
#include "attrib/stall.h"
#include "attrib/vcpu_states.h"

/* Set the two calls. They come on the thread that feeds the analysis. */
struct stalls {
	/* For each stall of MIN_STALL_NS or more, as it ends: whether to give it to .found. */
	bool (*wants)(struct stalls *stalls, const struct identity *vcpu, uint64_t start,
		      uint64_t end);
	/* A little later, in the same order. A negative errno stops the analysis. */
	int (*found)(struct stalls *stalls, const struct stall *stall);

	struct vcpu_watcher watcher;
	struct listener listener;
	struct queue_waits queues;
	struct exit_causes causes;
	struct analysis *analysis;
	struct map tracks; /* by tid */
	struct absence *ended, **ended_tail, *spare;
	pthread_mutex_t lock; /* guards the absences' details, which several CPUs may add to */
};

/*
 * Adds itself to the analysis of @states, which can serve only one. A stall that goes on at the end
 * of the input is found by vcpu_states_finish() and then stalls_finish().
 */
void stalls_init(struct stalls *stalls, struct vcpu_states *states);
int stalls_finish(struct stalls *stalls);
void stalls_done(struct stalls *stalls);

#endif /* STATS_STALLS_H */
