// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "clock/stream.h"
#include "util/array.h"
#include "util/util.h"

/* Small enough that a batch of tokens and the steps made from it stay in the L1 cache. */
#define TOKENS_PER_BATCH 256

/*
 * Dated steps wait for the next clock record to be converted to ns. Where ticks are rare, those
 * beyond this many are converted at the TSC's nominal rate, to bound memory.
 */
#define MAX_UNCONVERTED (1u << 19)

static bool has_clock(const struct stream *stream)
{
	return stream->host->flags & PTWHO_HOST_HAS_CLOCK;
}

static int make_room(struct stream *stream, size_t tokens)
{
	struct step_queue *queue = &stream->queue;

	/* Compact the queue only when half of it is consumed, so that moving costs O(1) a step. */
	if (queue->head && queue->head >= queue->count - queue->head) {
		memmove(queue->steps, queue->steps + queue->head,
			(queue->count - queue->head) * sizeof(*queue->steps));
		queue->ready -= queue->head;
		queue->dated -= queue->head;
		queue->count -= queue->head;
		queue->head = 0;
	}
	return array_reserve(&queue->steps, &queue->capacity,
			     queue->count + (tokens + 4) * STEPS_PER_TOKEN);
}

/*
 * Converts the steps before @end from TSC to CLOCK_MONOTONIC, along a line through @pair. No time
 * goes backwards, or beyond @limit.
 */
static void convert(struct stream *stream, size_t end, const struct clock_pair *pair,
		    double ns_per_tick, uint64_t limit)
{
	struct step_queue *queue = &stream->queue;
	uint64_t reached = stream->reached;

	for (; queue->ready < end; queue->ready++) {
		struct step *step = &queue->steps[queue->ready];
		double distance = (double)(int64_t)(step->time - pair->tsc) * ns_per_tick;
		uint64_t ns = 0;

		if (distance > 0x1p62)
			ns = limit;
		else if (-distance < (double)min_u64(pair->ns, 1ull << 62))
			ns = pair->ns + (int64_t)distance;
		reached = max_u64(reached, min_u64(ns, limit));
		step->time = reached;
	}
	stream->reached = reached;
}

static double nominal_ns_per_tick(const struct stream *stream)
{
	return stream->host->tsc_khz ? 1e6 / stream->host->tsc_khz : 0;
}

/* Makes the dated steps ready without waiting for another clock pair. */
static void release(struct stream *stream)
{
	if (has_clock(stream)) {
		convert(stream, stream->queue.dated, &stream->pair, nominal_ns_per_tick(stream),
			INT64_MAX);
	} else {
		stream->queue.ready = stream->queue.dated;
		stream->reached = stream->clock.timestamps.latest;
	}
}

/* Converts by interpolating between the last clock pair and @pair, since NTP slews the rate. */
static void release_until(struct stream *stream, const struct clock_pair *pair)
{
	const struct clock_pair *last = &stream->pair;
	double ns_per_tick = nominal_ns_per_tick(stream);

	if (stream->has_pair && pair->tsc > last->tsc && pair->ns > last->ns)
		ns_per_tick = (double)(pair->ns - last->ns) / (double)(pair->tsc - last->tsc);
	convert(stream, stream->queue.dated, pair, ns_per_tick, pair->ns);
	stream->reached = max_u64(stream->reached, pair->ns);
	stream->pair = *pair;
	stream->has_pair = true;
}

int stream_put_tokens(struct stream *stream, const struct token *tokens, size_t count)
{
	struct step_queue *queue = &stream->queue;
	int err = make_room(stream, count);

	if (err)
		return err;
	clock_take_tokens(&stream->clock, tokens, count);
	if (!has_clock(stream))
		release(stream);
	/* Convert a fixed number at a time, so that no time depends on the size of the batches. */
	while (queue->dated - queue->ready > MAX_UNCONVERTED)
		convert(stream, queue->ready + MAX_UNCONVERTED, &stream->pair,
			nominal_ns_per_tick(stream), INT64_MAX);
	return 0;
}

static int finish_scan(struct stream *stream, struct token *ret_tail)
{
	struct token tokens[SCAN_MIN_TOKENS];

	return stream->take_tokens(stream, tokens,
				   scanner_finish(&stream->scanner, tokens, ret_tail));
}

/* Flushes the scanner at a break in the trace. Scanning resumes at the next PSB. */
static int end_run(struct stream *stream)
{
	uint64_t offset = stream->scanner.offset;
	struct token tail;
	int err = finish_scan(stream, &tail) ?: make_room(stream, 0);

	if (!err)
		clock_take_tail(&stream->clock, &tail, offset);
	return err;
}

bool stream_can_join(const struct stream *stream, const struct prescan *prescan)
{
	return prescan->signature == stream->signature &&
	       (prescan->from || (scanner_is_fresh(&stream->scanner) && stream->active &&
				  stream->has_offset && stream->scanner.offset == prescan->offset));
}

int stream_join(struct stream *stream, const struct prescan *prescan)
{
	struct token psb;
	int err = finish_scan(stream, &psb);

	/* The tail token has the cycle and MTC counts before the PSB, so it becomes the PSB's. */
	psb.kind = prescan->tokens->kind;
	psb.offset = prescan->tokens->offset;
	stream->scanner = prescan->scanner;
	return err ?: stream_put_tokens(stream, &psb, 1);
}

int stream_put_gap(struct stream *stream, uint32_t cause)
{
	int err = end_run(stream);

	if (err)
		return err;
	clock_lose(&stream->clock, cause && cause < PTWHO_GAP_CAUSES ? cause : PTWHO_GAP_DISABLED);
	stream->has_offset = false;
	return 0;
}

int stream_put_trace(struct stream *stream, uint64_t offset, const uint8_t *bytes, size_t size)
{
	int err = 0;

	if (offset != stream->scanner.offset) {
		if (stream->has_offset)
			err = stream_put_gap(stream, PTWHO_GAP_DAMAGED);
		scanner_restart(&stream->scanner, offset);
	}
	stream->has_offset = true;
	stream->active = true;

	while (!err && size) {
		struct token tokens[TOKENS_PER_BATCH];
		size_t used, count;

		count = scanner_feed(&stream->scanner, bytes, size, tokens, ARRAY_SIZE(tokens),
				     &used);
		bytes += used;
		size -= used;
		err = stream->take_tokens(stream, tokens, count);
	}
	return err;
}

static int put_clock(struct stream *stream, const struct clock_pair *pair, uint32_t kind)
{
	bool repeated = stream->has_pair && pair->tsc == stream->pair.tsc;
	int err = end_run(stream);

	if (err)
		return err;

	/* A start that does not repeat the last clock pair begins an unrelated recording. */
	if (kind == PTWHO_CLOCK_START && !repeated) {
		if (has_clock(stream) && pair->ns < stream->reached)
			clock_lose(&stream->clock, PTWHO_GAP_TIME_JUMP);
		else
			clock_end(&stream->clock);
		release(stream);
		stream->has_pair = false;
	}
	if (kind == PTWHO_CLOCK_START)
		stream->has_offset = false;

	clock_pause(&stream->clock, pair->tsc);
	stream->active = kind != PTWHO_CLOCK_STOP;
	if (!stream->active)
		clock_end(&stream->clock);
	if (has_clock(stream))
		release_until(stream, pair);
	else
		release(stream);
	return 0;
}

int stream_put_cpu(struct stream *stream, const struct ptwho_cpu *cpu)
{
	uint64_t offset = stream->scanner.offset;
	int err = end_run(stream);

	stream->signature = cpu->signature;
	scanner_init(&stream->scanner, SCAN_BEST, cpu->signature);
	scanner_restart(&stream->scanner, offset);
	clock_configure(&stream->clock, cpu,
			stream->host->flags & (PTWHO_HOST_HAS_CLOCK | PTWHO_HOST_SIDEBAND));
	return err;
}

int stream_put(struct stream *stream, const struct ptwho_record *record, const void *payload)
{
	union {
		struct ptwho_cpu cpu;
		struct ptwho_clock clock;
		struct ptwho_gap gap;
	} body;

	if (record->type == PTWHO_RECORD_TRACE)
		return stream_put_trace(stream, record->offset, payload, record->size);

	record_read(&body, sizeof(body), record, payload);
	if (record->type == PTWHO_RECORD_CLOCK)
		return put_clock(stream, &(struct clock_pair){ body.clock.tsc, record->time },
				 body.clock.kind);
	if (record->type == PTWHO_RECORD_GAP)
		return stream_put_gap(stream, body.gap.cause);
	return stream_put_cpu(stream, &body.cpu);
}

int stream_finish(struct stream *stream)
{
	int err = end_run(stream);

	if (err)
		return err;
	clock_end(&stream->clock);
	release(stream);
	stream->active = false;
	return 0;
}

void stream_init(struct stream *stream, const struct ptwho_host *host, const struct map *guest_tscs)
{
	*stream = (struct stream){ .host = host, .take_tokens = stream_put_tokens };
	scanner_init(&stream->scanner, SCAN_BEST, 0);
	clock_init(&stream->clock, &stream->queue, guest_tscs);
}

void stream_done(struct stream *stream)
{
	free(stream->queue.steps);
}
