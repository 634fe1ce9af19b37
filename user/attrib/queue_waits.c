// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "attrib/queue_waits.h"
#include "util/array.h"
#include "util/util.h"

#define STILL_WAITING UINT64_MAX

/* More than the holders between a wake and its switch. */
#define HELD_PARTS 2

/* Waits that are over pile up while a CPU's trace is lost. Past this many, one span covers them. */
#define MAX_ENDED_WAITS 64

/* A stretch of time for which one holder had the CPU. */
struct part {
	const struct identity *holder;
	uint64_t start, end;
};

struct wait {
	void *waiter;
	uint64_t start, end; /* .start moves on as parts are added */
	uint64_t lead_start, lead_end;
	struct part parts[HELD_PARTS]; /* a ring */
	size_t added, told;
};

struct run_queue {
	/* A vCPU's exits cut its time into many spans. They reach the waits as this one part. */
	_Alignas(64) struct part open;
	struct wait *waits;
	size_t count, capacity;
	size_t ended; /* those that only wait for the CPU's spans to pass their end */
	uint32_t cpu;
};

static int tell(struct queue_waits *waits, const struct run_queue *queue, const struct wait *wait,
		const struct part *part)
{
	struct stolen_time stolen = { wait->waiter, part->holder, part->start,
				      min_u64(part->end, wait->end), queue->cpu };

	return stolen.start < stolen.end ? waits->stolen(waits, &stolen) : 0;
}

static int tell_until(struct queue_waits *waits, const struct run_queue *queue, struct wait *wait,
		      size_t count)
{
	int err = 0;

	while (!err && wait->told < count)
		err = tell(waits, queue, wait, &wait->parts[wait->told++ % HELD_PARTS]);
	return err;
}

/* Gives the wait as much of the open part as it has not had yet. */
static int add_open_part(struct queue_waits *waits, const struct run_queue *queue,
			 struct wait *wait)
{
	struct part part = queue->open, *last = &wait->parts[(wait->added - 1) % HELD_PARTS];
	int err = 0;

	part.start = max_u64(part.start, wait->start);
	if (part.start >= part.end)
		return 0;
	wait->start = part.end;
	if (wait->told < wait->added && last->holder == part.holder && last->end == part.start) {
		last->end = part.end;
		return 0;
	}
	if (wait->added - wait->told == HELD_PARTS)
		err = tell_until(waits, queue, wait, wait->told + 1);
	wait->parts[wait->added++ % HELD_PARTS] = part;
	return err;
}

static int close_wait(struct queue_waits *waits, struct run_queue *queue, struct wait *wait)
{
	struct part lead = { queue->open.holder, wait->lead_start, wait->lead_end };
	int err = add_open_part(waits, queue, wait);

	err = err ?: tell_until(waits, queue, wait, wait->added);
	err = err ?: tell(waits, queue, wait, &lead);
	*wait = queue->waits[--queue->count];
	queue->ended--;
	return err;
}

static int take_part(struct queue_waits *waits, struct run_queue *queue, const struct part *part)
{
	int err = 0;

	if (part->holder == queue->open.holder && part->start == queue->open.end) {
		queue->open.end = part->end;
	} else {
		for (size_t i = 0; i < queue->count && !err; i++)
			err = add_open_part(waits, queue, &queue->waits[i]);
		queue->open = *part;
	}
	for (size_t i = queue->count; i-- && queue->ended && !err;) {
		if (queue->waits[i].end <= part->end)
			err = close_wait(waits, queue, &queue->waits[i]);
	}
	return err;
}

static int take_spans(struct listener *listener, const struct span *spans, size_t count)
{
	struct queue_waits *waits = container_of(listener, struct queue_waits, listener);
	struct run_queue *queue = waits->queues[spans->cpu];
	int err = 0;

	for (const struct span *span = spans; queue && queue->count && !err && count--; span++) {
		const struct identity **holder = listener_memo(listener, span->who);

		*holder = *holder ?: waits->get_holder(waits, span->who);
		if (!*holder)
			return -ENOMEM;
		err = take_part(waits, queue, &(struct part){ *holder, span->start, span->end });
	}
	return err;
}

static int limit_waits(struct queue_waits *waits, struct run_queue *queue, uint64_t now)
{
	struct part part = { .end = now };

	if (queue->ended <= MAX_ENDED_WAITS)
		return 0;
	/* On a CPU that is not traced, an empty part ends them and tells nothing. */
	if (!analysis_clip(waits->analysis, queue->cpu, &part.start, &part.end) || part.end != now)
		part.start = part.end = now;
	part.holder = waits->get_holder(waits, analysis_running(waits->analysis, queue->cpu));
	return part.holder ? take_part(waits, queue, &part) : -ENOMEM;
}

static struct run_queue *get_queue(struct queue_waits *waits, uint32_t cpu)
{
	struct run_queue *queue = waits->queues[cpu];

	if (queue)
		return queue;
	queue = aligned_alloc(_Alignof(struct run_queue), sizeof(*queue));
	if (queue)
		*queue = (struct run_queue){ .cpu = cpu };
	return waits->queues[cpu] = queue;
}

static int begin_on_cpu(const struct cpu_call *call)
{
	struct run_queue *queue = get_queue(call->context, call->cpu);

	if (!queue || array_reserve(&queue->waits, &queue->capacity, queue->count + 1))
		return -ENOMEM;
	queue->waits[queue->count++] = (struct wait){ call->subject, call->start, STILL_WAITING };
	return limit_waits(call->context, queue, call->start);
}

/* Its begin_on_cpu() has come before, so there is one. */
static struct wait *find_open_wait(const struct cpu_call *call)
{
	const struct queue_waits *waits = call->context;
	struct wait *wait = waits->queues[call->cpu]->waits;

	while (wait->waiter != call->subject || wait->end != STILL_WAITING)
		wait++;
	return wait;
}

static int add_lead_on_cpu(const struct cpu_call *call)
{
	struct wait *wait = find_open_wait(call);

	wait->lead_start = call->start;
	wait->lead_end = call->end;
	return 0;
}

static int end_on_cpu(const struct cpu_call *call)
{
	struct queue_waits *waits = call->context;

	find_open_wait(call)->end = min_u64(call->end, STILL_WAITING - 1);
	waits->queues[call->cpu]->ended++;
	return 0;
}

int wait_begin(struct queue_waits *waits, void *waiter, uint32_t cpu, uint64_t time)
{
	struct cpu_call call = { begin_on_cpu, waits, waiter, time, 0, cpu };

	return analysis_call_on_cpu(waits->analysis, &call);
}

int wait_add_lead(struct queue_waits *waits, void *waiter, uint32_t cpu, uint64_t start,
		  uint64_t end)
{
	struct cpu_call call = { add_lead_on_cpu, waits, waiter, start, end, cpu };

	return analysis_call_on_cpu(waits->analysis, &call);
}

int wait_end(struct queue_waits *waits, void *waiter, uint32_t cpu, uint64_t time)
{
	struct cpu_call call = { end_on_cpu, waits, waiter, 0, time, cpu };

	return analysis_call_on_cpu(waits->analysis, &call);
}

int queue_waits_flush(struct queue_waits *waits)
{
	int err = 0;

	for (uint32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++) {
		const struct run_queue *queue = waits->queues[cpu];

		for (size_t i = 0; queue && i < queue->count && !err; i++) {
			struct wait *wait = &queue->waits[i];

			err = add_open_part(waits, queue, wait);
			err = err ?: tell_until(waits, queue, wait, wait->added);
		}
	}
	return err;
}

void queue_waits_init(struct queue_waits *waits, struct analysis *analysis)
{
	memset(waits, 0, sizeof(*waits));
	waits->listener = (struct listener){ .spans = take_spans,
					     .memo_bytes = sizeof(void *),
					     .sums = true };
	waits->analysis = analysis;
	analysis_listen(analysis, &waits->listener);
}

void queue_waits_done(struct queue_waits *waits)
{
	for (uint32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++) {
		if (waits->queues[cpu])
			free(waits->queues[cpu]->waits);
		free(waits->queues[cpu]);
	}
}
