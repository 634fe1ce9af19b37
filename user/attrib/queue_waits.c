// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "attrib/queue_waits.h"
#include "util/util.h"

#define STILL_WAITING UINT64_MAX

/* More than the spans between a wake and its switch: a guest's, and its exit's. */
#define HELD_PARTS 4

/* Waits that are over pile up while a CPU's trace is lost. Past this many, one span covers them. */
#define MAX_ENDED_WAITS 64

struct part {
	struct identity holder;
	uint64_t start, end;
};

struct wait {
	struct identity vcpu;
	struct vcpu_interval interval;
	uint64_t lead_start, lead_end;
	struct part parts[HELD_PARTS]; /* a ring */
	size_t added, told;
	struct wait *next;
};

static int tell(struct vcpu_states *states, const struct wait *wait, uint64_t start, uint64_t end,
		const struct identity *holder)
{
	struct vcpu_interval part = wait->interval;

	part.start = start;
	part.end = min_u64(end, part.end);
	return part.start < part.end ? states->stolen(states, &part, holder) : 0;
}

static int tell_oldest(struct vcpu_states *states, struct wait *wait)
{
	const struct part *part = &wait->parts[wait->told++ % HELD_PARTS];

	return tell(states, wait, part->start, part->end, &part->holder);
}

int wait_flush(struct vcpu_states *states, struct wait *wait)
{
	int err = 0;

	while (!err && wait->told < wait->added)
		err = tell_oldest(states, wait);
	return err;
}

static int add_part(struct vcpu_states *states, struct wait *wait, const struct span *span)
{
	uint64_t start = max_u64(span->start, wait->interval.start);
	int err;

	if (start >= span->end)
		return 0;
	err = wait->added - wait->told == HELD_PARTS ? tell_oldest(states, wait) : 0;
	wait->parts[wait->added++ % HELD_PARTS] = (struct part){ *span->who, start, span->end };
	wait->interval.start = span->end;
	return err;
}

static int take_span(struct vcpu_states *states, const struct span *span)
{
	struct wait **link = &states->waits[span->cpu];
	int err = 0;

	while (*link && !err) {
		struct wait *wait = *link;

		err = add_part(states, wait, span);
		if (err || wait->interval.end > span->end) {
			link = &wait->next;
			continue;
		}
		err = wait_flush(states, wait) ?:
			      tell(states, wait, wait->lead_start, wait->lead_end, span->who);
		*link = wait->next;
		free(wait);
	}
	return err;
}

int waits_take_span(struct listener *listener, const struct span *span)
{
	struct vcpu_states *states = container_of(listener, struct vcpu_states, listener);

	return states->waits[span->cpu] ? take_span(states, span) : 0;
}

int waits_take_run(struct listener *listener, const struct span_run *run)
{
	struct vcpu_states *states = container_of(listener, struct vcpu_states, listener);
	struct span span;
	int err = 0;

	for (size_t at = 0; at < run->count && states->waits[run->cpu] && !err;) {
		at = run_span(run, at, &span);
		err = take_span(states, &span);
	}
	return err;
}

static int limit_waits(struct vcpu_states *states, uint32_t cpu, uint64_t now)
{
	struct span span = { .end = now, .cpu = cpu };
	size_t ended = 0;

	for (const struct wait *wait = states->waits[cpu]; wait; wait = wait->next)
		ended += wait->interval.end != STILL_WAITING;
	if (ended <= MAX_ENDED_WAITS)
		return 0;
	/* On a CPU that is not traced, an empty span ends them and tells nothing. */
	if (!analysis_clip(states->analysis, cpu, &span.start, &span.end) || span.end != now)
		span.start = span.end = now;
	span.who = analysis_running(states->analysis, cpu);
	return take_span(states, &span);
}

int wait_begin(struct vcpu_states *states, const struct vcpu_interval *interval, struct wait **ret)
{
	struct wait *wait = calloc(1, sizeof(*wait));

	if (!wait)
		return -ENOMEM;
	wait->vcpu = *interval->vcpu;
	wait->interval = *interval;
	wait->interval.vcpu = &wait->vcpu;
	wait->interval.end = STILL_WAITING;
	wait->next = states->waits[interval->cpu];
	states->waits[interval->cpu] = *ret = wait;
	return limit_waits(states, interval->cpu, interval->start);
}

void wait_add_lead(struct wait *wait, uint64_t start, uint64_t end)
{
	wait->lead_start = start;
	wait->lead_end = end;
}

void wait_end(struct wait *wait, uint64_t time)
{
	wait->interval.end = time;
}

void waits_clear(struct vcpu_states *states)
{
	for (uint32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++) {
		while (states->waits[cpu]) {
			struct wait *wait = states->waits[cpu];

			states->waits[cpu] = wait->next;
			free(wait);
		}
	}
}
