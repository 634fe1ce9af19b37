// SPDX-License-Identifier: MIT
#include <math.h>

#include "clock/timestamps.h"
#include "packet/frame.h"
#include "util/util.h"

/* How far a TSC or MTC packet may be from the cycle count that comes with it, in TSC ticks. */
#define ANCHOR_JITTER 256

/* The module reads the TSC within this time of turning the trace off. */
#define PAUSE_DELAY (3 * UNITS_PER_USEC)

/*
 * If an interval is longer than its cycles or MTCs account for by this factor, the counter must
 * have stopped during it.
 */
#define SHORTFALL 1.125
/* In TSC ticks, some 20 us. A smaller shortfall is no proof that tracing was off. */
#define SHORTEST_BREAK 65536
/* In TSC ticks per unit, the rate of a CPU with the highest possible non-turbo ratio, 255. */
#define SLOWEST_RATE (255.0 / UNITS_PER_BUS_CYCLE)
/* If nothing gives the rate, one cycle at ASSUMED_RATIO is taken to last one TSC tick. */
#define ASSUMED_RATE ((double)ASSUMED_RATIO / UNITS_PER_BUS_CYCLE)

/* Consecutive intervals are joined into one sample of the rate, up to this many TSC ticks. */
#define LONGEST_SAMPLE (1u << 26)

/* Keeps the conversion from double defined, whatever the packets claim. */
#define LONGEST_INTERVAL (1ull << 52)

enum measure {
	BY_CYCLES,
	BY_MTCS,
	BY_BYTES
};

/* Between two anchors, a step's time is .start + .slope * (its progress since .origin). */
struct line {
	enum measure measure;
	struct position origin;
	uint64_t start, length;
	double slope;
	bool estimated;
};

static struct position position_of(const struct step *step)
{
	return (struct position){ step->time, step->offset, step->mtcs };
}

static inline int64_t progress(enum measure measure, const struct position *from,
			       const struct position *to)
{
	if (measure == BY_CYCLES)
		return (int64_t)(to->cycles - from->cycles);
	if (measure == BY_MTCS)
		return (int32_t)(to->mtcs - from->mtcs);
	return (int64_t)(to->offset - from->offset);
}

static struct line begin_line(const struct timestamps *timestamps, const struct position *end)
{
	const struct position *origin = &timestamps->last.at;
	struct line line = { BY_BYTES, *origin, timestamps->last.tsc, .estimated = true };

	if (progress(BY_CYCLES, origin, end) > 0) {
		line.measure = BY_CYCLES;
		line.estimated = timestamps->coarse || timestamps->after_loss;
	} else if (progress(BY_MTCS, origin, end) > 0) {
		line.measure = BY_MTCS;
	}
	return line;
}

/*
 * Returns the TSC ticks for one unit of progress, or 0 if unknown. Sets line->estimated if the
 * cycle rate is not exact enough over @units.
 */
static double known_slope(const struct timestamps *timestamps, struct line *line, double units)
{
	bool exact;
	double slope;

	if (line->measure == BY_BYTES)
		return 0;
	if (line->measure == BY_MTCS)
		return timestamps->mtc_periods ? timestamps->mtc_ticks / timestamps->mtc_periods :
						 0;
	slope = cycle_rate_for(&timestamps->cycle_rate, units, &exact);
	line->estimated |= !exact;
	return slope;
}

static inline uint64_t line_time(const struct line *line, int64_t units)
{
	double ticks = (double)(units > 0 ? units : 0) * line->slope + 0.5;
	double length = (double)(int64_t)line->length;

	return line->start + (uint64_t)(int64_t)(ticks < length ? ticks : length);
}

/*
 * Sets each step's time from @line, and returns the last. It is inlined so that the loop for
 * BY_CYCLES is specialised.
 */
static ALWAYS_INLINE uint64_t place_steps(struct step *step, const struct step *end,
					  struct line line, enum measure measure, uint64_t latest)
{
	for (; step < end; step++) {
		struct position at = position_of(step);

		latest = max_u64(latest, line_time(&line, progress(measure, &line.origin, &at)));
		step->time = latest;
	}
	return latest;
}

static void date_steps(struct timestamps *timestamps, const struct line *from, size_t count)
{
	struct step_queue *queue = timestamps->queue;
	struct step *first, *end;
	struct line line = *from;

	if (count == queue->dated)
		return;
	first = queue->steps + queue->dated;
	end = queue->steps + count;
	line.start += timestamps->shift;
	timestamps->latest =
		line.measure == BY_CYCLES ?
			place_steps(first, end, line, BY_CYCLES, timestamps->latest) :
			place_steps(first, end, line, line.measure, timestamps->latest);
	for (; (line.estimated || timestamps->shift) && first < end; first++)
		first->flags |= STEP_ESTIMATED;
	queue->dated = count;
}

/*
 * Whether @units of progress at @slope explain so little of @length ticks that the counter must
 * have stopped.
 */
static bool falls_short(double length, double units, double slope, double slack)
{
	return length > slope * units * SHORTFALL + slack;
}

bool timestamps_find_break(const struct timestamps *timestamps, const struct anchor *anchor)
{
	double units = (double)progress(BY_CYCLES, &timestamps->last.at, &anchor->at);
	bool exact;

	return timestamps->anchored && !timestamps->after_loss && units > 0 &&
	       falls_short((double)(anchor->tsc - timestamps->last.tsc), units,
			   cycle_rate_for(&timestamps->cycle_rate, units, &exact) ?: SLOWEST_RATE,
			   SHORTEST_BREAK);
}

uint64_t timestamps_rate(const struct timestamps *timestamps)
{
	bool exact;
	/* The nominal rate if the learnt bounds include it, and otherwise their middle. */
	double rate = cycle_rate_for(&timestamps->cycle_rate, 0, &exact);

	if (rate > 0 && rate <= SLOWEST_RATE)
		return (uint64_t)(rate * UNITS_PER_BUS_CYCLE * RATE_SCALE);
	return 0;
}

static bool learn_from_counted(struct timestamps *timestamps, const struct anchor *from,
			       const struct anchor *to)
{
	double units = (double)progress(BY_CYCLES, &from->at, &to->at);
	double length = (double)(to->tsc - from->tsc);

	return units > 0 &&
	       cycle_rate_learn(&timestamps->cycle_rate,
				(struct rate_bounds){ (length - ANCHOR_JITTER) / units,
						      (length + ANCHOR_JITTER) / units });
}

void timestamps_calibrate(struct timestamps *timestamps, const struct anchor *from,
			  const struct anchor *to)
{
	double units = (double)progress(BY_CYCLES, &from->at, &to->at);

	if (to->kind == ANCHOR_COUNTED && to->tsc > from->tsc &&
	    !falls_short((double)(to->tsc - from->tsc), units,
			 timestamps->cycle_rate.nominal ?: SLOWEST_RATE, SHORTEST_BREAK))
		learn_from_counted(timestamps, from, to);
}

/*
 * Learns the cycle rate from the interval that ends at a tick of the module. The cycles after its
 * last CYC are never sent, but they are fewer than one wrap of the counter, since each wrap sends a
 * CYC. Returns whether the interval's cycle count can be trusted.
 */
static bool learn_from_tick(struct timestamps *timestamps, const struct anchor *pause)
{
	const struct anchor *from = &timestamps->counted_since;
	struct cycle_rate *rate = &timestamps->cycle_rate;
	double wrap = (double)CYC_WRAP_CYCLES * timestamps->units_per_cycle;
	double units = (double)progress(BY_CYCLES, &from->at, &pause->at);
	double bytes = (double)progress(BY_BYTES, &from->at, &pause->at);
	double length = (double)(pause->tsc - from->tsc);
	struct rate_bounds tick = { length / (units + wrap + PAUSE_DELAY), (length + 1) / units };
	struct rate_bounds before = timestamps->last_tick;
	bool plausible = cycle_rate_is_plausible(rate, tick);

	timestamps->last_tick = tick;
	if (units <= wrap * bytes / CYC_WRAP_BYTES * SHORTFALL)
		return plausible && cycle_rate_learn(rate, tick);

	/*
	 * So many cycles in so few bytes mean that the counter is wider than 12 bits, and then any
	 * number of cycles may be unsent. Learn from such an interval only if the one before it
	 * gave the same rate.
	 */
	if (plausible && rate_bounds_overlap(tick, before) &&
	    (!rate->count || tick.low <= rate->learnt.high))
		(void)cycle_rate_learn(rate, tick);
	return true;
}

/*
 * If the counter ran all the way between two anchors, sets the slope so that the line passes
 * through both. Returns false if there is too little progress for that to be so.
 */
static bool stretch_to_fit(struct timestamps *timestamps, struct line *line,
			   const struct anchor *anchor, double units)
{
	double length = (double)line->length, nominal = timestamps->cycle_rate.nominal;
	struct line by_rate = *line;

	if (line->measure == BY_MTCS && !timestamps->mtc_is_nominal) {
		timestamps->mtc_ticks += length;
		timestamps->mtc_periods += units;
	} else if (line->measure == BY_MTCS) {
		if (falls_short(length, units, known_slope(timestamps, line, units), ANCHOR_JITTER))
			return false;
	} else if (line->measure == BY_CYCLES) {
		if (nominal && falls_short(length, units, nominal, ANCHOR_JITTER)) {
			line->estimated = true;
			return false;
		}
		if (!learn_from_counted(timestamps, &timestamps->counted_since, anchor)) {
			double slope = known_slope(timestamps, &by_rate, units);

			timestamps->counted_since = *anchor;
			line->estimated |= fabs(length - slope * units) > slope * PAUSE_DELAY;
		}
	}
	line->slope = length / units;
	return true;
}

/* Sets the line's slope. Returns true if every cycle up to @anchor is in the trace. */
static bool fit_line(struct timestamps *timestamps, struct line *line, const struct anchor *anchor)
{
	double units = (double)progress(line->measure, &line->origin, &anchor->at);
	double length = (double)line->length;

	if (units <= 0)
		return false;
	if (!timestamps->after_loss && anchor->kind == ANCHOR_COUNTED &&
	    stretch_to_fit(timestamps, line, anchor, units))
		return line->measure == BY_CYCLES;
	if (!timestamps->after_loss && anchor->kind == ANCHOR_PAUSE && line->measure == BY_CYCLES)
		line->estimated |= !learn_from_tick(timestamps, anchor);

	line->slope = known_slope(timestamps, line, units);
	if (!line->slope || line->slope * units >= length) {
		/* More cycles than fit before the anchor mean that a CYC was damaged. */
		line->estimated |= line->slope * (units - PAUSE_DELAY) > length;
		line->slope = length / units;
	} else if (timestamps->after_loss) {
		/*
		 * The loss lies before the steps, so they are measured back from the anchor. If the
		 * CPU also slept after them, their times are unknown: they are put at the anchor,
		 * and the whole interval counts as lost.
		 */
		line->length = anchor->kind == ANCHOR_WAKE ? 0 : (uint64_t)(line->slope * units);
		line->start = anchor->tsc - line->length;
	}
	return false;
}

/* Places the steps that come before the first host TSC, as in a stream that begins in a guest. */
static void fit_first_line(const struct timestamps *timestamps, struct line *line,
			   const struct anchor *anchor)
{
	double units = (double)progress(line->measure, &line->origin, &anchor->at);

	line->estimated = true;
	if (line->measure != BY_BYTES && anchor->kind != ANCHOR_WAKE && !timestamps->after_loss)
		line->slope = known_slope(timestamps, line, units);
	if (line->slope * units < (double)min_u64(anchor->tsc, LONGEST_INTERVAL))
		line->length = (uint64_t)(line->slope * units);
	line->start = anchor->tsc - line->length;
}

static void date_until(struct timestamps *timestamps, const struct anchor *anchor, size_t end)
{
	struct line line = begin_line(timestamps, &anchor->at);
	bool counted = false;

	if (!timestamps->anchored) {
		fit_first_line(timestamps, &line, anchor);
	} else if (anchor->tsc > line.start) {
		line.length = min_u64(anchor->tsc - line.start, LONGEST_INTERVAL);
		counted = fit_line(timestamps, &line, anchor);
	}
	date_steps(timestamps, &line, end);

	if (!counted || anchor->tsc - timestamps->counted_since.tsc > LONGEST_SAMPLE)
		timestamps->counted_since = *anchor;
	timestamps->last = *anchor;
	timestamps->latest = max_u64(timestamps->latest, anchor->tsc + timestamps->shift);
	timestamps->anchored = true;
	timestamps->after_loss = false;
}

/* Uses guest TSCs as anchors, but only those that fall between the host's anchors around them. */
static void use_guest_anchors(struct timestamps *timestamps, uint64_t next_tsc)
{
	struct step_queue *queue = timestamps->queue;

	for (size_t i = queue->dated; i < queue->count; i++) {
		const struct step *step = &queue->steps[i];
		struct anchor anchor = { position_of(step), step->value, step->detail };

		if (step->kind == STEP_GUEST_TSC && anchor.tsc >= timestamps->last.tsc &&
		    anchor.tsc <= next_tsc)
			date_until(timestamps, &anchor, i + 1);
	}
}

void timestamps_anchor(struct timestamps *timestamps, const struct anchor *anchor)
{
	if (timestamps->guest_tsc_steps && timestamps->anchored)
		use_guest_anchors(timestamps, anchor->tsc);
	timestamps->guest_tsc_steps = 0;
	date_until(timestamps, anchor, timestamps->queue->count);
}

void timestamps_extrapolate(struct timestamps *timestamps, const struct position *at)
{
	struct line line = begin_line(timestamps, at);

	line.length = LONGEST_INTERVAL;
	line.slope =
		known_slope(timestamps, &line, (double)progress(line.measure, &line.origin, at));
	if (line.measure == BY_CYCLES && !line.slope)
		line.slope = ASSUMED_RATE;
	if (!timestamps->anchored)
		line.slope = 0;
	date_steps(timestamps, &line, timestamps->queue->count);

	timestamps->last.tsc = line_time(&line, progress(line.measure, &line.origin, at));
	timestamps->last.at = *at;
	timestamps->latest = max_u64(timestamps->latest, timestamps->last.tsc + timestamps->shift);
	timestamps->guest_tsc_steps = 0;
}

void timestamps_lose(struct timestamps *timestamps, const struct position *at)
{
	/*
	 * The times of steps between two losses are unknown, so no time passes between them. Steps
	 * before the first anchor cannot be given a time yet, and stay in the queue.
	 */
	if (timestamps->after_loss)
		timestamps->last.at = *at;
	if (timestamps->anchored)
		timestamps_extrapolate(timestamps, at);
	timestamps->after_loss = true;
}

void timestamps_jump(struct timestamps *timestamps, const struct anchor *anchor)
{
	timestamps->shift = timestamps->latest - anchor->tsc;
	timestamps->last = *anchor;
	timestamps->counted_since = *anchor;
	timestamps->after_loss = false;
}
