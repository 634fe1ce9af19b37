// SPDX-License-Identifier: MIT
#include "perf/timestamps.h"
#include "clock/guest_tsc.h"
#include "clock/stream.h"
#include "util/util.h"

struct aux_timer {
	struct stream stream;
	struct aux_stream *aux;
	struct aux_stream_visitor *visitor;

	/* The last place where the driver stopped tracing, until a TSC packet has followed it. */
	bool halted;
	uint64_t halt_offset;
	uint64_t halt_time;
};

/* A TSC packet has only the low 56 bits, so the rest come from perf's reference TSC. */
static uint64_t whole_tsc(const struct aux_timer *timer, uint64_t time)
{
	uint64_t reference = timer->aux->reference;

	return reference && time ? reference + tsc_distance(time, reference) : time;
}

static uint64_t latest_tsc(const struct aux_timer *timer)
{
	return whole_tsc(timer, timer->stream.clock.timestamps.latest);
}

static int visit_steps(struct aux_timer *timer)
{
	struct step_queue *queue = &timer->stream.queue;
	int err = 0;

	while (queue->head < queue->ready && !err) {
		struct step *step = &queue->steps[queue->head++];

		step->time = whole_tsc(timer, step->time);
		if (!timer->aux->start)
			timer->aux->start = step->time;
		if (timer->visitor->step)
			err = timer->visitor->step(timer->visitor, step);
	}
	return err;
}

/* Tracing resumes with a TSC packet. The cycles and MTCs before it say when it had stopped. */
static int take_token_after_halt(struct aux_timer *timer, struct token token)
{
	struct clock *clock = &timer->stream.clock;
	uint64_t resumed = whole_tsc(timer, token.value);
	int err;

	if (!timer->halt_time) {
		clock_take_tail(clock, &token, token.offset);
		timestamps_extrapolate(&clock->timestamps, &clock->at);
		timer->halt_time = latest_tsc(timer);
		token.cycles = token.mtc_cycles = token.mtcs = 0;
	}
	err = stream_put_tokens(&timer->stream, &token, 1);
	if (err || token.kind != TOKEN_TSC)
		return err;
	timer->halted = false;
	if (resumed <= timer->halt_time)
		return 0;
	return timer->visitor->pause(timer->visitor, timer->halt_time, resumed);
}

static int take_tokens(struct stream *stream, const struct token *tokens, size_t count)
{
	struct aux_timer *timer = container_of(stream, struct aux_timer, stream);
	size_t done = 0;
	int err;

	while (timer->halted && done < count && tokens[done].offset < timer->halt_offset)
		done++;
	/* Even with no tokens, this makes room for the steps of clock_take_tail(). */
	err = stream_put_tokens(stream, tokens, done);
	while (!err && timer->halted && done < count)
		err = take_token_after_halt(timer, tokens[done++]);
	if (!err)
		err = stream_put_tokens(stream, tokens + done, count - done);
	return err ?: visit_steps(timer);
}

/*
 * A guest's TSC packets date nothing, and a busy vCPU may fill a whole snapshot with them. If no
 * other has come since the last gap, the time at which perf turned tracing off must do.
 */
static bool needs_anchor(const struct aux_timer *timer, const struct aux_stream_piece *piece)
{
	const struct timestamps *timestamps = &timer->stream.clock.timestamps;
	bool is_last = piece == &timer->aux->pieces[timer->aux->piece_count - 1];

	return (piece->gap || is_last) && piece->halt_time > latest_tsc(timer) &&
	       timer->stream.clock.begun &&
	       (!timer->stream.clock.host_tsc || timestamps->after_loss);
}

static int take_piece(struct aux_timer *timer, struct aux_stream_piece *piece)
{
	struct stream *stream = &timer->stream;
	int err = stream_put_trace(stream, stream->scanner.offset, piece->bytes, piece->size);

	piece->is_anchor = needs_anchor(timer, piece);
	if (!err && piece->is_anchor) {
		const struct ptwho_clock clock = { piece->halt_time, .kind = PTWHO_CLOCK_TICK };
		const struct ptwho_record record = { sizeof(clock), PTWHO_RECORD_CLOCK };

		err = stream_put(stream, &record, &clock);
	}
	if (!err && piece->gap) {
		err = stream_put_gap(stream, piece->gap);
		timer->halted = false;
	} else if (piece->halts && timer->visitor->pause && timer->aux->start) {
		timer->halted = true;
		timer->halt_offset = stream->scanner.offset;
		timer->halt_time = piece->halt_time;
	}
	piece->reached = latest_tsc(timer);
	return err;
}

int perf_date_aux_stream(const struct recording *recording, struct aux_stream *aux,
			 struct aux_stream_visitor *visitor)
{
	/* With sideband but no clock records, the steps keep the host's TSC as their time. */
	static const struct ptwho_host host = { .flags = PTWHO_HOST_SIDEBAND };
	struct map no_guest_tscs = MAP_OF(uint64_t, struct guest_tsc);
	struct aux_timer timer = { .aux = aux, .visitor = visitor };
	int err;

	stream_init(&timer.stream, &host, &no_guest_tscs);
	timer.stream.take_tokens = take_tokens;
	err = stream_put_cpu(&timer.stream, &recording->setup);
	for (size_t i = 0; !err && i < aux->piece_count; i++)
		err = take_piece(&timer, &aux->pieces[i]);
	if (!err)
		err = stream_finish(&timer.stream);
	if (!err) {
		err = visit_steps(&timer);
		aux->end = max_u64(latest_tsc(&timer), aux->pieces[aux->piece_count - 1].halt_time);
	}
	if (!timer.stream.clock.host_tsc)
		aux->start = aux->end = 0;
	stream_done(&timer.stream);
	return err;
}
