// SPDX-License-Identifier: MIT
#include "clock/cycle_rate.h"

/* Spread-spectrum clocking slows the bus by up to this much. A recorded Xeon is 0.12% off. */
#define NOMINAL_TOLERANCE 0.005

#define MAX_EXACT_ERROR (3 * UNITS_PER_USEC)

static double clamp(double value, double low, double high)
{
	if (value < low)
		return low;
	return value > high ? high : value;
}

static double width(struct rate_bounds bounds)
{
	return bounds.high - bounds.low;
}

static double middle_of(struct rate_bounds bounds)
{
	return (bounds.low + bounds.high) / 2;
}

static struct rate_bounds near_nominal(const struct cycle_rate *rate)
{
	return (struct rate_bounds){ rate->nominal * (1 - NOMINAL_TOLERANCE),
				     rate->nominal * (1 + NOMINAL_TOLERANCE) };
}

static struct rate_bounds median(const struct rate_bounds samples[3])
{
	double a = middle_of(samples[0]), b = middle_of(samples[1]), c = middle_of(samples[2]);

	if ((a <= b) == (b <= c))
		return samples[1];
	return (b <= a) == (a <= c) ? samples[0] : samples[2];
}

bool cycle_rate_learn(struct cycle_rate *rate, struct rate_bounds sample)
{
	bool agrees = !rate->count || rate_bounds_overlap(rate->learnt, sample);

	/*
	 * Compare only samples of similar precision: ignore one that is over twice as wide, and
	 * start afresh from one that agrees and is under half as wide.
	 */
	if (rate->count && width(sample) > 2 * width(rate->learnt))
		return agrees;
	if (agrees && 2 * width(sample) < width(rate->learnt))
		rate->count = 0;

	rate->samples[2] = rate->samples[1];
	rate->samples[1] = rate->samples[0];
	rate->samples[0] = sample;
	rate->count += rate->count < 3;
	rate->learnt = rate->count == 3 ? median(rate->samples) : sample;
	return rate->count == 3 ? rate_bounds_overlap(rate->learnt, sample) : agrees;
}

bool cycle_rate_is_plausible(const struct cycle_rate *rate, struct rate_bounds sample)
{
	return !rate->nominal || rate_bounds_overlap(near_nominal(rate), sample) ||
	       (rate->count && rate_bounds_overlap(rate->learnt, sample));
}

double cycle_rate_for(const struct cycle_rate *rate, double units, bool *ret_exact)
{
	struct rate_bounds bounds = rate->learnt, nominal = near_nominal(rate);
	double middle, leeway;

	*ret_exact = false;
	if (!rate->count)
		return rate->nominal;
	if (rate->nominal && rate_bounds_overlap(bounds, nominal)) {
		bounds.low = clamp(bounds.low, nominal.low, nominal.high);
		bounds.high = clamp(bounds.high, nominal.low, nominal.high);
	}
	middle = middle_of(bounds);
	leeway = middle * MAX_EXACT_ERROR / (units + 1);
	*ret_exact = bounds.high - middle <= leeway;
	/* Of two intervals that disagree, either may be the damaged one. */
	if (rate->count == 2 && !rate_bounds_overlap(rate->samples[0], rate->samples[1]))
		*ret_exact = false;

	if (!rate->nominal)
		return middle;
	if (bounds.high - middle > leeway)
		return clamp(rate->nominal, bounds.low, bounds.high);
	if (rate->nominal < bounds.low || rate->nominal > bounds.high)
		return middle;
	/*
	 * The bounds include the nominal rate, so stay near it. Of the two bounds only the upper is
	 * certain, so also stay within the leeway of that.
	 */
	return clamp(rate->nominal, bounds.high - leeway, bounds.high);
}
