/* SPDX-License-Identifier: MIT */
/*
 * How many TSC ticks a CPU's cycle lasts. The CPU's own ratios give a nominal value, which is some
 * 0.1% off: 10 us in a tick of 10 ms. So the rate is learnt from the trace.
 *
 * Each interval without a sleep gives a lower and an upper bound, which are the closer the longer
 * it is. Of the last three long intervals the middle one counts. Unlike an average, that is not
 * moved by one with a lost or damaged CYC packet.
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

/* Zero is a rate of which nothing is known. */
struct cycle_rate {
	double nominal;		       /* or 0 */
	struct rate_bounds learnt;     /* if .count is not 0 */
	struct rate_bounds samples[3]; /* newest first */
	unsigned int count;
};

/* Takes an interval's bounds. Returns false if they disagree with the rate that is then held. */
bool cycle_rate_learn(struct cycle_rate *rate, struct rate_bounds sample);

/* Whether the bounds allow for the rate that has been learnt, or for one near the nominal rate. */
bool cycle_rate_is_plausible(const struct cycle_rate *rate, struct rate_bounds sample);

/*
 * The best rate by which to date @units of cycles, or 0 if none is known. *@ret_exact says that it
 * has been learnt well enough to be off by 3 us at most over that many.
 */
double cycle_rate_for(const struct cycle_rate *rate, double units, bool *ret_exact);

#endif /* CLOCK_CYCLE_RATE_H */
