// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include <asm/vmx.h>

#include "attrib/owners.h"
#include "attrib/vcpu_states.h"
#include "util/util.h"

#define STILL_WAITING UINT64_MAX

/* Waits that are over pile up while a CPU's trace is lost. Past this many, one span covers them. */
#define MOST_ENDED_WAITS 64

/* A time in a CPU's queue. It is kept until the CPU's spans have passed its end. */
struct wait {
	struct identity vcpu;
	struct vcpu_interval interval;
	struct wait *next;
};

struct vcpu_thread {
	struct identity vcpu;
	struct vcpu_interval open;
	struct wait *wait;
	bool halting; /* its last exit asked for sleep */
};

static int tell_part(struct vcpu_states *states, struct wait *wait, uint64_t start, uint64_t end,
		     const struct identity *holder)
{
	struct vcpu_interval part = wait->interval;

	part.start = max_u64(part.start, start);
	part.end = min_u64(part.end, end);
	if (part.start >= part.end)
		return 0;
	wait->interval.start = part.end;
	return states->stolen(states, &part, holder);
}

static int settle_waits(struct vcpu_states *states, uint32_t cpu, uint64_t start, uint64_t end,
			const struct identity *holder)
{
	struct wait **link = &states->waits[cpu];
	int err = 0;

	while (*link && !err) {
		struct wait *wait = *link;

		err = holder ? tell_part(states, wait, start, end, holder) : 0;
		if (wait->interval.end <= end) {
			*link = wait->next;
			free(wait);
		} else {
			link = &wait->next;
		}
	}
	return err;
}

static int take_spans(struct listener *listener, const struct span *spans, size_t count)
{
	struct vcpu_states *states = container_of(listener, struct vcpu_states, listener);
	int err = 0;

	for (size_t i = 0; i < count && states->waits[spans[i].cpu] && !err; i++)
		err = settle_waits(states, spans[i].cpu, spans[i].start, spans[i].end,
				   spans[i].who);
	return err;
}

static int limit_waits(struct vcpu_states *states, uint32_t cpu, uint64_t now)
{
	uint64_t start = 0, end = now;
	size_t ended = 0;

	for (const struct wait *wait = states->waits[cpu]; wait; wait = wait->next)
		ended += wait->interval.end != STILL_WAITING;
	if (ended <= MOST_ENDED_WAITS)
		return 0;
	if (analysis_clip(states->analysis, cpu, &start, &end) && end == now)
		return settle_waits(states, cpu, start, end,
				    analysis_running(states->analysis, cpu));
	return settle_waits(states, cpu, 0, now, NULL);
}

static int begin_wait(struct vcpu_states *states, struct vcpu_thread *thread)
{
	uint32_t cpu = thread->open.cpu;
	struct wait *wait;

	if (!states->stolen || cpu >= PTWHO_MAX_CPUS)
		return 0;
	wait = malloc(sizeof(*wait));
	if (!wait)
		return -ENOMEM;
	*wait = (struct wait){ thread->vcpu, thread->open, states->waits[cpu] };
	wait->interval.vcpu = &wait->vcpu;
	wait->interval.end = STILL_WAITING;
	states->waits[cpu] = thread->wait = wait;
	return limit_waits(states, cpu, thread->open.start);
}

static int cut(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time)
{
	struct vcpu_interval interval = thread->open;

	interval.end = time;
	thread->open.start = max_u64(thread->open.start, time);
	if (!states->interval || interval.state == PTWHO_RUN_UNKNOWN ||
	    interval.state == PTWHO_RUN_RUNNING ||
	    !analysis_clip(states->analysis, interval.cpu, &interval.start, &interval.end) ||
	    interval.start == interval.end)
		return 0;
	return states->interval(states, &interval);
}

static int change(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time,
		  enum ptwho_run_state state, uint32_t cpu)
{
	int err = cut(states, thread, time);

	if (thread->wait)
		thread->wait->interval.end = time;
	thread->wait = NULL;
	thread->open.state = state;
	thread->open.cpu = cpu;
	return err ?: (state == PTWHO_RUN_READY ? begin_wait(states, thread) : 0);
}

static int drop(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time)
{
	int err = change(states, thread, time, PTWHO_RUN_UNKNOWN, PTWHO_NO_CPU);

	map_remove(&states->threads, thread);
	return err;
}

/* A VMM may hand a vCPU to another thread. */
static int drop_threads_of(struct vcpu_states *states, const struct ptwho_vcpu *vcpu, uint64_t time)
{
	struct vcpu_thread *thread;
	int err = 0;

	map_for_each(&states->threads, thread) {
		if (!err && thread->vcpu.vm_id == vcpu->vm_id &&
		    thread->vcpu.vcpu == (int32_t)vcpu->vcpu)
			err = drop(states, thread, time);
	}
	return err;
}

static int take_vcpu(struct vcpu_states *states, const struct ptwho_record *record,
		     const struct ptwho_vcpu *vcpu)
{
	struct vcpu_thread *thread = map_find(&states->threads, &vcpu->tid);
	struct identity who = NOBODY;

	if (!identify_vcpu(analysis_owners(states->analysis), vcpu->tid, &who))
		return 0;
	if (!thread) {
		int err = drop_threads_of(states, vcpu, record->time);

		thread = err ? NULL : map_get(&states->threads, &vcpu->tid);
		if (!thread)
			return err ?: -ENOMEM;
		thread->open = (struct vcpu_interval){ &thread->vcpu, .tid = vcpu->tid };
	}
	thread->vcpu = who;
	return 0;
}

static int take_switch(struct vcpu_states *states, const struct ptwho_record *record,
		       const struct ptwho_switch *news)
{
	struct vcpu_thread *leaving = map_find(&states->threads, &record->tid), *next;
	int err = 0;

	if (leaving && news->leave == PTWHO_LEAVE_DEAD)
		err = drop(states, leaving, record->time);
	else if (leaving && news->leave == PTWHO_LEAVE_PREEMPTED)
		err = change(states, leaving, record->time, PTWHO_RUN_READY, record->cpu);
	else if (leaving)
		err = change(states, leaving, record->time,
			     leaving->halting ? PTWHO_RUN_HALTED : PTWHO_RUN_BLOCKED, record->cpu);

	next = map_find(&states->threads, &news->next.tid);
	return err || !next ? err :
			      change(states, next, record->time, PTWHO_RUN_RUNNING, record->cpu);
}

/* A thread may be woken before it has left its CPU, but it is moved only when it is ready. */
static int take_wake(struct vcpu_states *states, const struct ptwho_record *record,
		     const struct ptwho_wake *wake)
{
	struct vcpu_thread *thread = map_find(&states->threads, &wake->tid);

	if (!thread ||
	    (record->type == PTWHO_RECORD_WAKE && thread->open.state != PTWHO_RUN_HALTED &&
	     thread->open.state != PTWHO_RUN_BLOCKED))
		return 0;
	return change(states, thread, record->time, PTWHO_RUN_READY, wake->cpu);
}

static int take_state(struct vcpu_states *states, uint64_t time,
		      const struct ptwho_vcpu_state *news)
{
	struct vcpu_thread *thread = map_find(&states->threads, &news->tid);

	if (!thread || thread->open.state != PTWHO_RUN_UNKNOWN || news->state > PTWHO_RUN_BLOCKED)
		return 0;
	thread->halting = news->state == PTWHO_RUN_HALTED;
	return change(states, thread, time, news->state, news->cpu);
}

static void take_exit(struct vcpu_states *states, int32_t tid, const struct ptwho_vm_exit *exit)
{
	struct vcpu_thread *thread = map_find(&states->threads, &tid);
	uint16_t reason = exit->reason;

	if (thread)
		thread->halting =
			reason == EXIT_REASON_HLT || reason == EXIT_REASON_MWAIT_INSTRUCTION;
}

static int lose_states(struct vcpu_states *states, uint64_t since)
{
	struct vcpu_thread *thread;
	int err = 0;

	map_for_each(&states->threads, thread)
		err = err ?: change(states, thread, since, PTWHO_RUN_UNKNOWN, PTWHO_NO_CPU);
	return err;
}

static int take_record(struct listener *listener, const struct ptwho_record *record,
		       const void *payload)
{
	struct vcpu_states *states = container_of(listener, struct vcpu_states, listener);
	union {
		struct ptwho_vcpu vcpu;
		struct ptwho_switch change;
		struct ptwho_wake wake;
		struct ptwho_vcpu_state state;
		struct ptwho_vm_exit exit;
		struct ptwho_sideband_lost lost;
	} body;

	/* Without wakes, a sleep and the wait after it cannot be told apart. */
	if (!(analysis_host(states->analysis)->flags & PTWHO_HOST_EXITS))
		return 0;
	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_VCPU:
		return take_vcpu(states, record, &body.vcpu);
	case PTWHO_RECORD_VCPU_END:
		return drop_threads_of(states, &body.vcpu, record->time);
	case PTWHO_RECORD_SWITCH:
		return take_switch(states, record, &body.change);
	case PTWHO_RECORD_WAKE:
	case PTWHO_RECORD_MIGRATE:
		return take_wake(states, record, &body.wake);
	case PTWHO_RECORD_VCPU_STATE:
		return take_state(states, record->time, &body.state);
	case PTWHO_RECORD_VM_EXIT:
		take_exit(states, record->tid, &body.exit);
		return 0;
	case PTWHO_RECORD_SIDEBAND_LOST:
		return lose_states(states, min_u64(body.lost.since, record->time));
	default:
		return 0;
	}
}

/* What happened between two recordings is not known. */
static int take_break(struct listener *listener)
{
	struct vcpu_states *states = container_of(listener, struct vcpu_states, listener);
	struct vcpu_thread *thread;
	int err = 0;

	map_for_each(&states->threads, thread)
		err = err ?: drop(states, thread, analysis_now(states->analysis));
	return err;
}

int vcpu_states_cut(struct vcpu_states *states)
{
	struct vcpu_thread *thread;
	int err = 0;

	map_for_each(&states->threads, thread)
		err = err ?: cut(states, thread, analysis_now(states->analysis));
	return err;
}

void vcpu_states_init(struct vcpu_states *states, struct analysis *analysis)
{
	memset(states, 0, sizeof(*states));
	states->listener.spans = take_spans;
	states->listener.record = take_record;
	states->listener.end = take_break;
	states->analysis = analysis;
	states->threads = MAP_OF(int32_t, struct vcpu_thread);
	analysis_listen(analysis, &states->listener);
}

void vcpu_states_done(struct vcpu_states *states)
{
	for (uint32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++)
		settle_waits(states, cpu, 0, STILL_WAITING, NULL);
	map_clear(&states->threads);
}
