/* SPDX-License-Identifier: MIT */
/*
 * Gives steps their times. An anchor is a place in the stream whose host TSC is known. Between two
 * anchors, steps are placed by the best measure of progress that the trace has there: cycles, else
 * MTC periods, else bytes.
 */
#ifndef CLOCK_DATING_H
#define CLOCK_DATING_H

#include <stdbool.h>

#include "clock/step.h"

/* Cycles are counted as this many units per bus cycle, which makes them independent of the CBR. */
#define UNITS_PER_BUS_CYCLE (1u << 20)

/* The ratio that is assumed before a CBR packet. Any would do: it cancels out in calibration. */
#define ASSUMED_RATIO 32

/* How far the stream has come, by each measure. Only differences have a meaning. */
struct position {
	uint64_t cycles;
	uint64_t offset;
	uint32_t mtcs;
};

struct anchor {
	struct position at;
	uint64_t tsc;
	/* The counters ran all the way up to it. Not so at a wake from sleep, or at a pause. */
	bool closed;
};

/* TSC ticks per unit of progress, as two sums that slowly forget. */
struct rate {
	double ticks, units;
	bool nominal; /* it began from the CPU's own ratios, so it is nearly right */
};

struct dating {
	struct step_queue *queue;
	struct anchor last;
	struct rate per_cycle, per_mtc;
	uint64_t latest;    /* no step is dated before this */
	uint64_t shift;	    /* added to each time, after a jump */
	size_t guest_notes; /* STEP_GUEST_TSCs among the undated steps */
	bool anchored;
	bool coarse; /* a cycle threshold is set */
	bool holed;  /* packets were lost since the last anchor */
};

void rate_set_nominal(struct rate *rate, double ticks_per_unit);

/* Dates every undated step, all of which lie before @anchor. */
void dating_anchor(struct dating *dating, const struct anchor *anchor);

/* The same where no anchor is to come: by the known rates, as far as they reach. */
void dating_extrapolate(struct dating *dating, const struct position *at);

/* Goes on from an anchor that does not follow the last one, as if it did. */
void dating_jump(struct dating *dating, const struct anchor *anchor);

#endif /* CLOCK_DATING_H */
