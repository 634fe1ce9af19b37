// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "clock/clock.h"
#include "clock/guest_tsc.h"
#include "perf/dater.h"
#include "util/array.h"
#include "util/util.h"

#define MARKS_PER_BATCH 256

struct dater {
	struct lane *lane;
	struct lane_visitor *visitor;
	struct scanner scanner;
	struct clock clock;
	struct step_queue queue;

	/* The last halt, until the trace after it has told its time. */
	bool halted;
	uint64_t halt_offset;
	uint64_t halt_time;
};

/* A TSC packet lacks the top byte. */
static uint64_t whole_tsc(const struct dater *dater, uint64_t time)
{
	uint64_t reference = dater->lane->reference;

	return reference && time ? reference + tsc_distance(time, reference) : time;
}

static int make_room(struct dater *dater, size_t marks)
{
	struct step_queue *queue = &dater->queue;

	return array_reserve(&queue->steps, &queue->capacity,
			     queue->count + (marks + 4) * STEPS_PER_MARK);
}

static int tell_steps(struct dater *dater)
{
	struct step_queue *queue = &dater->queue;
	int err = 0;

	if (!queue->dated)
		return 0;
	for (size_t i = 0; i < queue->dated && !err; i++) {
		struct step *step = &queue->steps[i];

		step->time = whole_tsc(dater, step->time);
		if (!dater->lane->start)
			dater->lane->start = step->time;
		if (dater->visitor->step)
			err = dater->visitor->step(dater->visitor, step);
	}
	queue->count -= queue->dated;
	memmove(queue->steps, queue->steps + queue->dated, queue->count * sizeof(*queue->steps));
	queue->dated = 0;
	return err;
}

/* Tracing resumes with a TSC packet. The counts that lead up to it say when it had stopped. */
static int take_mark_after_halt(struct dater *dater, struct mark mark)
{
	struct clock *clock = &dater->clock;
	uint64_t resumed = whole_tsc(dater, mark.value);

	if (!dater->halt_time) {
		clock_take_tail(clock, &mark, mark.offset);
		dating_extrapolate(&clock->dating, &clock->at);
		dater->halt_time = whole_tsc(dater, clock->dating.latest);
		mark.cycles = mark.mtc_cycles = mark.mtcs = 0;
	}
	clock_take_marks(clock, &mark, 1);
	if (mark.kind != MARK_TSC)
		return 0;
	dater->halted = false;
	if (resumed <= dater->halt_time)
		return 0;
	return dater->visitor->pause(dater->visitor, dater->halt_time, resumed);
}

static int take_marks(struct dater *dater, const struct mark *marks, size_t count)
{
	int err = make_room(dater, count);

	for (; !err && count && dater->halted; marks++, count--) {
		if (marks->offset < dater->halt_offset)
			clock_take_marks(&dater->clock, marks, 1);
		else
			err = take_mark_after_halt(dater, *marks);
	}
	if (err)
		return err;
	clock_take_marks(&dater->clock, marks, count);
	return tell_steps(dater);
}

static int end_run(struct dater *dater)
{
	struct mark marks[SCAN_MIN_MARKS], tail;
	uint64_t offset = dater->scanner.offset;
	int err = take_marks(dater, marks, scanner_finish(&dater->scanner, marks, &tail));

	if (!err)
		clock_take_tail(&dater->clock, &tail, offset);
	return err;
}

static int take_piece(struct dater *dater, struct lane_piece *piece)
{
	int err = 0;

	for (size_t done = 0, used; !err && done < piece->size; done += used) {
		struct mark marks[MARKS_PER_BATCH];
		size_t count = scanner_feed(&dater->scanner, piece->bytes + done,
					    piece->size - done, marks, ARRAY_SIZE(marks), &used);

		err = take_marks(dater, marks, count);
	}
	if (!err && piece->gap) {
		err = end_run(dater);
		if (!err)
			clock_lose(&dater->clock, piece->gap);
		dater->halted = false;
	} else if (piece->halts && dater->visitor->pause && dater->lane->start) {
		dater->halted = true;
		dater->halt_offset = dater->scanner.offset;
		dater->halt_time = piece->halt_time;
	}
	piece->reached = whole_tsc(dater, dater->clock.dating.latest);
	return err;
}

int perf_date_lane(const struct recording *recording, struct lane *lane,
		   struct lane_visitor *visitor)
{
	struct map no_guest_tscs = MAP_OF(uint64_t, struct guest_tsc);
	struct dater dater = { lane, visitor };
	int err = 0;

	scanner_init(&dater.scanner, SCAN_BEST, recording->setup.signature);
	clock_init(&dater.clock, &dater.queue, &no_guest_tscs);
	clock_configure(&dater.clock, &recording->setup, true);

	for (size_t i = 0; !err && i < lane->piece_count; i++)
		err = take_piece(&dater, &lane->pieces[i]);
	err = err ?: end_run(&dater);
	if (!err) {
		clock_end(&dater.clock);
		err = tell_steps(&dater);
		lane->end = max_u64(whole_tsc(&dater, dater.clock.dating.latest),
				    lane->pieces[lane->piece_count - 1].halt_time);
	}
	if (!dater.clock.host_tsc)
		lane->start = lane->end = 0;
	free(dater.queue.steps);
	return err;
}
