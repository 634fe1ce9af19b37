/* SPDX-License-Identifier: MIT */
/*
 * Gives steps their times. An anchor is a place in the stream whose host TSC is known. Between two
 * anchors, steps are placed by the best measure of progress that the trace has there: cycles, else
 * MTC periods, else bytes.
 */
#ifndef CLOCK_TIMESTAMPS_H
#define CLOCK_TIMESTAMPS_H

#include <stdbool.h>

#include "clock/cycle_rate.h"
#include "clock/step.h"

/* The core:bus ratio that is assumed before a CBR packet. Any would do: it cancels out. */
#define ASSUMED_RATIO 32

/* How far the stream has come, by each measure. Only differences have a meaning. */
struct position {
	uint64_t cycles; /* in the units of cycle_rate.h */
	uint64_t offset;
	uint32_t mtcs;
};

/* What the counters were doing just before an anchor. */
enum anchor_kind {
	ANCHOR_WAKE,	/* they had stopped, for any length of time: a sleep, or tracing off */
	ANCHOR_PAUSE,	/* they ran until the module's tick, but the last cycles were not sent */
	ANCHOR_COUNTED, /* they ran, and were sent, all the way up to it */
};

struct anchor {
	struct position at;
	uint64_t tsc;
	enum anchor_kind kind;
};

struct timestamps {
	struct step_queue *queue;
	struct anchor last;
	struct anchor counted_since; /* every cycle from here to .last is in the trace */
	struct cycle_rate cycle_rate;
	/* The rate's bounds from the last module tick without a sleep. */
	struct rate_bounds last_tick;
	uint32_t units_per_cycle; /* at the present frequency */
	/*
	 * Their ratio is the length of an MTC period in TSC ticks: from CPUID if .mtc_is_nominal,
	 * or else summed from the trace.
	 */
	double mtc_ticks, mtc_periods;
	bool mtc_is_nominal;
	uint64_t latest;	/* no step is dated before this */
	uint64_t shift;		/* added to each time, after a jump */
	size_t guest_tsc_steps; /* STEP_GUEST_TSCs among the undated steps */
	bool anchored;
	bool coarse;	 /* a cycle threshold is set */
	bool after_loss; /* packets were lost since the last anchor */
};

/* Gives a time to every step that lacks one. All of those lie before @anchor. */
void timestamps_anchor(struct timestamps *timestamps, const struct anchor *anchor);

/* As timestamps_anchor(), when no anchor will come: extrapolates up to @at by the known rates. */
void timestamps_extrapolate(struct timestamps *timestamps, const struct position *at);

/* As timestamps_extrapolate(), when packets are lost from @at on. */
void timestamps_lose(struct timestamps *timestamps, const struct position *at);

/* Continues from an anchor whose TSC jumped. Later times are shifted, so that they follow on. */
void timestamps_jump(struct timestamps *timestamps, const struct anchor *anchor);

/* Whether the cycles up to @anchor are so few that tracing must have been off before it. */
bool timestamps_find_break(const struct timestamps *timestamps, const struct anchor *anchor);

/* The cycle rate as the value of a step: see RATE_SCALE. */
uint64_t timestamps_rate(const struct timestamps *timestamps);

/* Learns the cycle rate from two timestamps of another clock with the TSC's rate: a guest's TSC. */
void timestamps_calibrate(struct timestamps *timestamps, const struct anchor *from,
			  const struct anchor *to);

#endif /* CLOCK_TIMESTAMPS_H */
