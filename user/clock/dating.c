// SPDX-License-Identifier: MIT
#include "clock/dating.h"
#include "util/util.h"

/* A rate stands for about this many TSC ticks of the past, and a nominal one starts with 1/64. */
#define RATE_MEMORY 0x1p26

/* An interval this much longer than its nominal rate predicts was not all counted. */
#define RATE_TOLERANCE 1.125
#define RATE_SLACK     256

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

static struct line begin_line(const struct dating *dating, const struct position *end)
{
	const struct position *origin = &dating->last.at;
	struct line line = { BY_BYTES, *origin, dating->last.tsc, .estimated = true };

	if (progress(BY_CYCLES, origin, end) > 0) {
		line.measure = BY_CYCLES;
		line.estimated = dating->coarse || dating->holed;
	} else if (progress(BY_MTCS, origin, end) > 0) {
		line.measure = BY_MTCS;
	}
	return line;
}

static struct rate *rate_of(struct dating *dating, enum measure measure)
{
	return measure == BY_CYCLES ? &dating->per_cycle :
	       measure == BY_MTCS   ? &dating->per_mtc :
				      NULL;
}

static double slope_of(const struct rate *rate)
{
	return rate && rate->units > 0 ? rate->ticks / rate->units : 0;
}

void rate_set_nominal(struct rate *rate, double ticks_per_unit)
{
	if (!rate->nominal)
		*rate = (struct rate){ RATE_MEMORY / 64, RATE_MEMORY / 64 / ticks_per_unit, true };
}

static void learn(struct rate *rate, double ticks, double units)
{
	if (rate->ticks > RATE_MEMORY) {
		rate->ticks /= 2;
		rate->units /= 2;
	}
	rate->ticks += ticks;
	rate->units += units;
}

static inline uint64_t line_time(const struct line *line, int64_t units)
{
	double ticks = (double)(units > 0 ? units : 0) * line->slope + 0.5;
	double length = (double)(int64_t)line->length;

	return line->start + (uint64_t)(int64_t)(ticks < length ? ticks : length);
}

/* Inlined for each measure. Returns the last step's time. */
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

static void date_steps(struct dating *dating, const struct line *from, size_t count)
{
	struct step_queue *queue = dating->queue;
	struct step *first, *end;
	struct line line = *from;

	if (count == queue->dated)
		return;
	first = queue->steps + queue->dated;
	end = queue->steps + count;
	line.start += dating->shift;
	dating->latest = line.measure == BY_CYCLES ?
				 place_steps(first, end, line, BY_CYCLES, dating->latest) :
				 place_steps(first, end, line, line.measure, dating->latest);
	for (; (line.estimated || dating->shift) && first < end; first++)
		first->flags |= STEP_ESTIMATED;
	queue->dated = count;
}

/* Chooses between the known rate and stretching the interval's progress to fit its length. */
static void fit_line(struct dating *dating, struct line *line, const struct anchor *anchor)
{
	double units = (double)progress(line->measure, &line->origin, &anchor->at);
	struct rate *rate = rate_of(dating, line->measure);
	double length = (double)line->length, known = slope_of(rate);
	bool counted = anchor->closed && !dating->holed;

	if (counted && rate && rate->nominal)
		counted = length < known * units * RATE_TOLERANCE + RATE_SLACK;
	if (counted && rate && length > 0)
		learn(rate, length, units);

	if (known > 0 && !counted && known * units < length) {
		line->slope = known;
		/* What was lost lies before the steps, so they are measured back from the end. */
		if (dating->holed && anchor->closed) {
			line->length = (uint64_t)(known * units);
			line->start = anchor->tsc - line->length;
		}
		return;
	}
	line->slope = units > 0 ? length / units : 0;
	line->estimated |= !counted && !known;
}

static void date_until(struct dating *dating, const struct anchor *anchor, size_t end)
{
	struct line line = begin_line(dating, &anchor->at);

	if (!dating->anchored) {
		line.start = anchor->tsc;
		line.estimated = true;
	} else if (anchor->tsc > line.start) {
		line.length = min_u64(anchor->tsc - line.start, LONGEST_INTERVAL);
		fit_line(dating, &line, anchor);
	}
	date_steps(dating, &line, end);

	dating->last = *anchor;
	dating->latest = max_u64(dating->latest, anchor->tsc + dating->shift);
	dating->anchored = true;
	dating->holed = false;
}

/* A converted guest TSC counts only if it falls between the host's anchors around it. */
static void use_guest_anchors(struct dating *dating, uint64_t next_tsc)
{
	struct step_queue *queue = dating->queue;

	for (size_t i = queue->dated; i < queue->count; i++) {
		const struct step *step = &queue->steps[i];
		struct anchor anchor = { position_of(step), step->value, step->detail };

		if (step->kind == STEP_GUEST_TSC && anchor.tsc >= dating->last.tsc &&
		    anchor.tsc <= next_tsc)
			date_until(dating, &anchor, i + 1);
	}
}

void dating_anchor(struct dating *dating, const struct anchor *anchor)
{
	if (dating->guest_notes && dating->anchored)
		use_guest_anchors(dating, anchor->tsc);
	dating->guest_notes = 0;
	date_until(dating, anchor, dating->queue->count);
}

void dating_extrapolate(struct dating *dating, const struct position *at)
{
	struct line line = begin_line(dating, at);

	line.length = LONGEST_INTERVAL;
	line.slope = slope_of(rate_of(dating, line.measure));
	if (line.measure == BY_CYCLES && !line.slope) {
		/* With nothing to calibrate against, a cycle at the assumed ratio is one tick. */
		line.slope = (double)ASSUMED_RATIO / UNITS_PER_BUS_CYCLE;
		line.estimated = true;
	}
	if (!dating->anchored)
		line.slope = 0;
	date_steps(dating, &line, dating->queue->count);

	dating->last.tsc = line_time(&line, progress(line.measure, &line.origin, at));
	dating->last.at = *at;
	dating->latest = max_u64(dating->latest, dating->last.tsc + dating->shift);
	dating->guest_notes = 0;
}

void dating_jump(struct dating *dating, const struct anchor *anchor)
{
	dating->shift = dating->latest - anchor->tsc;
	dating->last = *anchor;
	dating->holed = false;
}
