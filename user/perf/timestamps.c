// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "clock/clock.h"
#include "clock/guest_tsc.h"
#include "perf/timestamps.h"
#include "util/array.h"
#include "util/util.h"

#define TOKENS_PER_BATCH 256

struct stream_timer {
	struct aux_stream *aux_stream;
	struct aux_stream_visitor *visitor;
	struct scanner scanner;
	struct clock clock;
	struct step_queue queue;

	/* The last halt, until the trace after it has told its time. */
	bool halted;
	uint64_t halt_offset;
	uint64_t halt_time;
};

/* A TSC packet lacks the top byte. */
static uint64_t whole_tsc(const struct stream_timer *stream_timer, uint64_t time)
{
	uint64_t reference = stream_timer->aux_stream->reference;

	return reference && time ? reference + tsc_distance(time, reference) : time;
}

static int make_room(struct stream_timer *stream_timer, size_t tokens)
{
	struct step_queue *queue = &stream_timer->queue;

	return array_reserve(&queue->steps, &queue->capacity,
			     queue->count + (tokens + 4) * STEPS_PER_TOKEN);
}

static int tell_steps(struct stream_timer *stream_timer)
{
	struct step_queue *queue = &stream_timer->queue;
	int err = 0;

	if (!queue->dated)
		return 0;
	for (size_t i = 0; i < queue->dated && !err; i++) {
		struct step *step = &queue->steps[i];

		step->time = whole_tsc(stream_timer, step->time);
		if (!stream_timer->aux_stream->start)
			stream_timer->aux_stream->start = step->time;
		if (stream_timer->visitor->step)
			err = stream_timer->visitor->step(stream_timer->visitor, step);
	}
	queue->count -= queue->dated;
	memmove(queue->steps, queue->steps + queue->dated, queue->count * sizeof(*queue->steps));
	queue->dated = 0;
	return err;
}

/* Tracing resumes with a TSC packet. The counts that lead up to it say when it had stopped. */
static int take_token_after_halt(struct stream_timer *stream_timer, struct token token)
{
	struct clock *clock = &stream_timer->clock;
	uint64_t resumed = whole_tsc(stream_timer, token.value);

	if (!stream_timer->halt_time) {
		clock_take_tail(clock, &token, token.offset);
		timestamps_extrapolate(&clock->timestamps, &clock->at);
		stream_timer->halt_time = whole_tsc(stream_timer, clock->timestamps.latest);
		token.cycles = token.mtc_cycles = token.mtcs = 0;
	}
	clock_take_tokens(clock, &token, 1);
	if (token.kind != TOKEN_TSC)
		return 0;
	stream_timer->halted = false;
	if (resumed <= stream_timer->halt_time)
		return 0;
	return stream_timer->visitor->pause(stream_timer->visitor, stream_timer->halt_time,
					    resumed);
}

static int take_tokens(struct stream_timer *stream_timer, const struct token *tokens, size_t count)
{
	int err = make_room(stream_timer, count);

	for (; !err && count && stream_timer->halted; tokens++, count--) {
		if (tokens->offset < stream_timer->halt_offset)
			clock_take_tokens(&stream_timer->clock, tokens, 1);
		else
			err = take_token_after_halt(stream_timer, *tokens);
	}
	if (err)
		return err;
	clock_take_tokens(&stream_timer->clock, tokens, count);
	return tell_steps(stream_timer);
}

static int end_run(struct stream_timer *stream_timer)
{
	struct token tokens[SCAN_MIN_TOKENS], tail;
	uint64_t offset = stream_timer->scanner.offset;
	int err = take_tokens(stream_timer, tokens,
			      scanner_finish(&stream_timer->scanner, tokens, &tail));

	if (!err)
		clock_take_tail(&stream_timer->clock, &tail, offset);
	return err;
}

static int take_piece(struct stream_timer *stream_timer, struct aux_stream_piece *piece)
{
	int err = 0;

	for (size_t done = 0, used; !err && done < piece->size; done += used) {
		struct token tokens[TOKENS_PER_BATCH];
		size_t count = scanner_feed(&stream_timer->scanner, piece->bytes + done,
					    piece->size - done, tokens, ARRAY_SIZE(tokens), &used);

		err = take_tokens(stream_timer, tokens, count);
	}
	if (!err && piece->gap) {
		err = end_run(stream_timer);
		if (!err)
			clock_lose(&stream_timer->clock, piece->gap);
		stream_timer->halted = false;
	} else if (piece->halts && stream_timer->visitor->pause &&
		   stream_timer->aux_stream->start) {
		stream_timer->halted = true;
		stream_timer->halt_offset = stream_timer->scanner.offset;
		stream_timer->halt_time = piece->halt_time;
	}
	piece->reached = whole_tsc(stream_timer, stream_timer->clock.timestamps.latest);
	return err;
}

int perf_date_aux_stream(const struct recording *recording, struct aux_stream *aux_stream,
			 struct aux_stream_visitor *visitor)
{
	struct map no_guest_tscs = MAP_OF(uint64_t, struct guest_tsc);
	struct stream_timer stream_timer = { aux_stream, visitor };
	int err = 0;

	scanner_init(&stream_timer.scanner, SCAN_BEST, recording->setup.signature);
	clock_init(&stream_timer.clock, &stream_timer.queue, &no_guest_tscs);
	clock_configure(&stream_timer.clock, &recording->setup, true);

	for (size_t i = 0; !err && i < aux_stream->piece_count; i++)
		err = take_piece(&stream_timer, &aux_stream->pieces[i]);
	err = err ?: end_run(&stream_timer);
	if (!err) {
		clock_end(&stream_timer.clock);
		err = tell_steps(&stream_timer);
		aux_stream->end =
			max_u64(whole_tsc(&stream_timer, stream_timer.clock.timestamps.latest),
				aux_stream->pieces[aux_stream->piece_count - 1].halt_time);
	}
	if (!stream_timer.clock.host_tsc)
		aux_stream->start = aux_stream->end = 0;
	free(stream_timer.queue.steps);
	return err;
}
