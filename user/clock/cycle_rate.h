/* SPDX-License-Identifier: MIT */
/*
 * How many TSC ticks a CPU cycle lasts. The CPU's own ratios give a nominal value, but that is some
 * 0.1% off, or 10 us over a 10 ms tick of the module. So the rate is learnt from the trace.
 *
 * Each interval without a sleep gives a lower and an upper bound; the longer the interval, the
 * tighter they are. The rate is the median of the last three long intervals. Unlike a mean, that is
 * not moved by one interval with a lost or damaged CYC packet.
 */
#ifndef CLOCK_CYCLE_RATE_H
#define CLOCK_CYCLE_RATE_H

#include <stdbool.h>

/*
 * Cycles are counted in units that do not depend on the core's frequency: a cycle of the bus clock
 * has this many. The bus runs at 100 MHz on every CPU with PT.
 */
#define UNITS_PER_BUS_CYCLE (1u << 20)
#define UNITS_PER_USEC	    (100.0 * UNITS_PER_BUS_CYCLE)

/* In TSC ticks per unit. */
struct rate_bounds {
	double low, high;
};

static inline bool rate_bounds_overlap(struct rate_bounds a, struct rate_bounds b)
{
	return a.low <= b.high && a.high >= b.low;
}

/* Zero-initialised, it means that nothing is known of the rate. */
struct cycle_rate {
	double nominal;		       /* or 0 */
	struct rate_bounds learnt;     /* if .count is not 0 */
	struct rate_bounds samples[3]; /* newest first */
	unsigned int count;
};

/* Adds one interval's bounds as a sample. Returns false if they disagree with the learnt rate. */
bool cycle_rate_learn(struct cycle_rate *rate, struct rate_bounds sample);

/* Whether the bounds allow for the rate that has been learnt, or for one near the nominal rate. */
bool cycle_rate_is_plausible(const struct cycle_rate *rate, struct rate_bounds sample);

/*
 * Returns the best rate for converting @units of cycles to TSC ticks, or 0 if none is known.
 * *@ret_exact says that it is known well enough to be off by at most 3 us over that many cycles.
 */
double cycle_rate_for(const struct cycle_rate *rate, double units, bool *ret_exact);

#endif /* CLOCK_CYCLE_RATE_H */
