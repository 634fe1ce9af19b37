// SPDX-License-Identifier: MIT
#include <errno.h>

#include "attrib/owners.h"
#include "attrib/queue_waits.h"
#include "attrib/vcpu_states.h"
#include "attrib/vm_exits.h"
#include "util/util.h"

/* The scheduler's account of a wait and ours differ by one way through schedule(), at most. */
#define MAX_CORRECTION_NS NSEC_PER_MSEC

struct vcpu_thread {
	struct vcpu_interval open;
	void *waiter;		     /* while .queues knows it to be waiting */
	uint64_t ready_since;	     /* 0 if we did not see it become ready */
	enum ptwho_run_state before; /* the state before the open one */
	bool halting;		     /* its last exit asked for sleep */
	struct identity vcpu;
};

static int tell(struct vcpu_states *states, struct vcpu_interval interval)
{
	if (interval.state == PTWHO_RUN_UNKNOWN || interval.state == PTWHO_RUN_RUNNING ||
	    !analysis_clip(states->analysis, interval.cpu, &interval.start, &interval.end) ||
	    interval.start == interval.end)
		return 0;
	return states->interval(states, &interval);
}

static int cut(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time)
{
	struct vcpu_interval interval = thread->open;

	interval.end = time;
	thread->open.start = max_u64(thread->open.start, time);
	return tell(states, interval);
}

static int change(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time,
		  enum ptwho_run_state state, uint32_t cpu)
{
	int err = cut(states, thread, time);

	if (!err && thread->waiter)
		err = wait_end(states->queues, thread->waiter, thread->open.cpu, time);
	thread->waiter = NULL;
	thread->ready_since = state == PTWHO_RUN_READY ? time : 0;
	if (state != thread->open.state)
		thread->before = thread->open.state;
	thread->open.state = state;
	thread->open.cpu = cpu;
	if (err || state != PTWHO_RUN_READY || !states->queues || cpu >= PTWHO_MAX_CPUS)
		return err;
	thread->waiter = thread->open.sums;
	return wait_begin(states->queues, thread->waiter, cpu, thread->open.start);
}

/*
 * Makes a wait as long as the scheduler says, which is also what the guest sees as steal. It counts
 * the way from a wake to its switch not against the woken thread, but against the one it preempts.
 */
static int correct_wait(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time,
			uint64_t delay)
{
	uint64_t since = thread->ready_since, seen = time - since;
	struct vcpu_interval early = thread->open;
	int err = 0;

	if (!since || time < since || delay == seen || delay > seen + MAX_CORRECTION_NS)
		return 0;
	if (delay < seen)
		return change(states, thread, max_u64(since + delay, thread->open.start),
			      thread->before, thread->open.cpu);

	early.start = since - min_u64(since, delay - seen);
	early.end = since;
	if (thread->waiter && analysis_clip(states->analysis, early.cpu, &early.start, &early.end))
		err = wait_add_lead(states->queues, thread->waiter, early.cpu, early.start,
				    early.end);
	return err ?: tell(states, early);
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

	if (!identify_vcpu(analysis_owners(states->analysis), NULL, vcpu->tid, &who))
		return 0;
	if (!thread) {
		int err = drop_threads_of(states, vcpu, record->time);

		thread = err ? NULL : map_get(&states->threads, &vcpu->tid);
		if (!thread)
			return err ?: -ENOMEM;
		thread->open = (struct vcpu_interval){ &thread->vcpu, .tid = vcpu->tid };
	}
	thread->vcpu = who;
	if (!states->get_sums)
		return 0;
	thread->open.sums = states->get_sums(states, &who);
	return thread->open.sums ? 0 : -ENOMEM;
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
	if (!err && next && news->flags & PTWHO_SWITCH_DELAY)
		err = correct_wait(states, next, record->time, news->delay);
	if (!err && next)
		err = change(states, next, record->time, PTWHO_RUN_RUNNING, record->cpu);
	return err;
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
	int err;

	if (!thread || thread->open.state != PTWHO_RUN_UNKNOWN || news->state > PTWHO_RUN_BLOCKED)
		return 0;
	thread->halting = news->state == PTWHO_RUN_HALTED;
	err = change(states, thread, time, news->state, news->cpu);
	thread->ready_since = 0;
	return err;
}

static void take_exit(struct vcpu_states *states, int32_t tid, const struct ptwho_vm_exit *exit)
{
	struct vcpu_thread *thread = map_find(&states->threads, &tid);

	if (thread)
		thread->halting = vm_exit_halts(exit->reason);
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
	return err || !states->queues ? err : queue_waits_flush(states->queues);
}

void vcpu_states_init(struct vcpu_states *states, struct analysis *analysis)
{
	memset(states, 0, sizeof(*states));
	states->listener.sums = true;
	states->listener.record = take_record;
	states->listener.end = take_break;
	states->analysis = analysis;
	states->threads = MAP_OF(int32_t, struct vcpu_thread);
	analysis_listen(analysis, &states->listener);
}

void vcpu_states_done(struct vcpu_states *states)
{
	map_clear(&states->threads);
}
