// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "attrib/queue_waits.h"
#include "record/host_time.h"
#include "util/array.h"
#include "util/util.h"

/* More than the holders between a wake and its switch. */
#define HELD_PARTS 4

/* A thread's span ends at the next one's PIP, which comes up to this long after the switch. */
#define MAX_SWITCH_NS (100 * NSEC_PER_USEC)

/* A stretch of time for which one holder had the CPU. */
struct part {
	const struct identity *holder;
	uint64_t start, end;
};

struct wait {
	struct waiter *waiter;
	uint64_t start;	    /* moves on as parts are added */
	uint64_t own_until; /* the end of the waiter's own span, if that is all since .start */
	uint64_t lead_start, lead_end;
	size_t added, told;
	struct part parts[HELD_PARTS]; /* a ring */
};

struct run_queue {
	/* A vCPU's exits cut its time into many spans. They reach the waits as this one part. */
	_Alignas(64) struct part open;
	struct wait *waits;
	size_t count, capacity;
	uint32_t cpu;
};

struct memo {
	const struct identity *holder;
	uint64_t generation;
};

static const struct identity *intern(struct queue_waits *waits, const struct identity *holder)
{
	const void *entry;

	pthread_mutex_lock(&waits->lock);
	entry = map_get(&waits->holders, holder);
	pthread_mutex_unlock(&waits->lock);
	return entry ? map_key(&waits->holders, entry) : NULL;
}

static inline const struct identity *get_holder(struct queue_waits *waits,
						const struct identity *who)
{
	struct memo *memo = listener_memo(&waits->listener, who);

	if (unlikely(!memo->holder || memo->generation != waits->generation)) {
		struct identity holder = waits->holder_of(who);

		*memo = (struct memo){ intern(waits, &holder), waits->generation };
	}
	return memo->holder;
}

static bool is_waiter(const struct identity *holder, const struct waiter *waiter)
{
	return holder->vm_id == waiter->vm_id && holder->vcpu == waiter->vcpu;
}

static int tell(struct queue_waits *waits, const struct run_queue *queue, const struct wait *wait,
		const struct part *part, uint64_t limit)
{
	struct stolen_time stolen = { wait->waiter, part->holder, part->start,
				      min_u64(part->end, limit), queue->cpu };

	if (stolen.start >= stolen.end || wait->waiter->is_ignored)
		return 0;
	return waits->stolen(waits, &stolen);
}

static int tell_held(struct queue_waits *waits, const struct run_queue *queue, struct wait *wait,
		     size_t count, uint64_t limit)
{
	int err = 0;

	while (!err && wait->told < count)
		err = tell(waits, queue, wait, &wait->parts[wait->told++ % HELD_PARTS], limit);
	return err;
}

/* Gives the wait as much of the open part as it has not had yet. */
static int add_open_part(struct queue_waits *waits, const struct run_queue *queue,
			 struct wait *wait)
{
	struct part part = queue->open, *last = &wait->parts[(wait->added - 1) % HELD_PARTS];
	int err = 0;

	if (part.end <= wait->start)
		return 0;
	/* Nobody holds itself: the way out of its CPU goes to the one that it makes room for. */
	if (is_waiter(part.holder, wait->waiter)) {
		wait->own_until = part.end;
		return 0;
	}
	if (part.start <= wait->start ||
	    (part.start == wait->own_until &&
	     part.start - wait->start <=
		     host_time_from_ns(analysis_host(waits->analysis), MAX_SWITCH_NS)))
		part.start = wait->start;
	wait->start = part.end;
	if (wait->told < wait->added && last->holder == part.holder && last->end == part.start) {
		last->end = part.end;
		return 0;
	}
	if (wait->added - wait->told == HELD_PARTS)
		err = tell_held(waits, queue, wait, wait->told + 1, UINT64_MAX);
	wait->parts[wait->added++ % HELD_PARTS] = part;
	return err;
}

static inline int take_part(struct queue_waits *waits, struct run_queue *queue,
			    const struct part *part)
{
	int err = 0;

	if (part->holder == queue->open.holder && part->start <= queue->open.end) {
		queue->open.end = max_u64(queue->open.end, part->end);
		return 0;
	}
	for (size_t i = 0; i < queue->count && !err; i++)
		err = add_open_part(waits, queue, &queue->waits[i]);
	queue->open = *part;
	return err;
}

static int take_spans(struct listener *listener, const struct span *spans, size_t count)
{
	struct queue_waits *waits = container_of(listener, struct queue_waits, listener);
	struct run_queue *queue = waits->queues[spans->cpu];
	int err = 0;

	for (const struct span *span = spans; queue && queue->count && !err && count--; span++) {
		struct part part = { get_holder(waits, span->who), span->start, span->end };

		err = part.holder ? take_part(waits, queue, &part) : -ENOMEM;
	}
	return err;
}

/* The span that is open on the CPU may go on for long after a wait, so it is not waited for. */
static int take_open_span(struct queue_waits *waits, struct run_queue *queue, uint64_t until)
{
	struct part part = { .start = queue->open.end, .end = until };
	const struct identity *running;

	if (part.start >= until ||
	    !analysis_clip(waits->analysis, queue->cpu, &part.start, &part.end))
		return 0;
	running = analysis_running(waits->analysis, queue->cpu);
	/* Unknown time is left untold, and if memory ran out, this identity has no memo. */
	if (running->where == WHERE_UNKNOWN)
		return 0;
	part.holder = get_holder(waits, running);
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
	struct waiter *waiter = call->subject;
	struct run_queue *queue;

	if (waiter->is_ignored)
		return 0;
	queue = get_queue(call->context, call->cpu);
	if (!queue || array_reserve(&queue->waits, &queue->capacity, queue->count + 1))
		return -ENOMEM;
	queue->waits[queue->count++] = (struct wait){ waiter, call->start };
	return 0;
}

/* NULL if it was ignored from its beginning. */
static struct wait *find_wait(const struct cpu_call *call)
{
	const struct queue_waits *waits = call->context;
	const struct run_queue *queue = waits->queues[call->cpu];

	for (size_t i = 0; queue && i < queue->count; i++) {
		if (queue->waits[i].waiter == call->subject)
			return &queue->waits[i];
	}
	return NULL;
}

static int add_lead_on_cpu(const struct cpu_call *call)
{
	struct wait *wait = find_wait(call);

	if (wait) {
		wait->lead_start = call->start;
		wait->lead_end = call->end;
	}
	return 0;
}

static int tell_rest(struct queue_waits *waits, struct run_queue *queue, struct wait *wait,
		     uint64_t end)
{
	struct part lead = { NULL, wait->lead_start, wait->lead_end };
	int err = take_open_span(waits, queue, end) ?: add_open_part(waits, queue, wait);

	err = err ?: tell_held(waits, queue, wait, wait->added, end);
	if (err || !wait->added)
		return err;
	lead.holder = wait->parts[(wait->added - 1) % HELD_PARTS].holder;
	return tell(waits, queue, wait, &lead, UINT64_MAX);
}

static int end_on_cpu(const struct cpu_call *call)
{
	struct queue_waits *waits = call->context;
	struct run_queue *queue = waits->queues[call->cpu];
	struct wait *wait = find_wait(call);
	int err;

	if (!wait)
		return 0;
	err = tell_rest(waits, queue, wait, call->end);
	*wait = queue->waits[--queue->count];
	return err;
}

int wait_begin(struct queue_waits *waits, struct waiter *waiter, uint32_t cpu, uint64_t time)
{
	struct cpu_call call = { begin_on_cpu, waits, waiter, time, 0, cpu };

	return analysis_call_on_cpu(waits->analysis, &call);
}

int wait_add_lead(struct queue_waits *waits, struct waiter *waiter, uint32_t cpu, uint64_t start,
		  uint64_t end)
{
	struct cpu_call call = { add_lead_on_cpu, waits, waiter, start, end, cpu };

	return analysis_call_on_cpu(waits->analysis, &call);
}

int wait_end(struct queue_waits *waits, struct waiter *waiter, uint32_t cpu, uint64_t time)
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
			err = err ?: tell_held(waits, queue, wait, wait->added, UINT64_MAX);
		}
	}
	return err;
}

int queue_waits_keep(struct queue_waits *waits, const struct identity **holder)
{
	if (!*holder)
		return 0;
	*holder = intern(waits, *holder);
	return *holder ? 0 : -ENOMEM;
}

static int keep_holders(struct queue_waits *waits, struct run_queue *queue)
{
	int err = queue_waits_keep(waits, &queue->open.holder);

	for (struct wait *wait = queue->waits; wait < queue->waits + queue->count; wait++) {
		for (size_t i = 0; i < HELD_PARTS && !err; i++)
			err = queue_waits_keep(waits, &wait->parts[i].holder);
	}
	return err;
}

int queue_waits_renew(struct queue_waits *waits, struct map *ret_old)
{
	int err = 0;

	*ret_old = waits->holders;
	waits->holders = (struct map){ .key_size = sizeof(struct identity) };
	waits->generation++;
	for (uint32_t cpu = 0; cpu < PTWHO_MAX_CPUS && !err; cpu++)
		err = waits->queues[cpu] ? keep_holders(waits, waits->queues[cpu]) : 0;
	return err;
}

void queue_waits_init(struct queue_waits *waits, struct analysis *analysis)
{
	memset(waits, 0, sizeof(*waits));
	waits->listener = (struct listener){ .spans = take_spans,
					     .memo_bytes = sizeof(struct memo),
					     .sums = true };
	waits->analysis = analysis;
	waits->holders.key_size = sizeof(struct identity);
	waits->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	analysis_listen(analysis, &waits->listener);
}

void queue_waits_done(struct queue_waits *waits)
{
	for (uint32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++) {
		if (waits->queues[cpu])
			free(waits->queues[cpu]->waits);
		free(waits->queues[cpu]);
	}
	map_clear(&waits->holders);
}
