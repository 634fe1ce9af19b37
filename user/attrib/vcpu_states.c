// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "attrib/owners.h"
#include "attrib/throttles.h"
#include "attrib/vcpu_states.h"
#include "attrib/vm_exits.h"
#include "util/util.h"

/* The scheduler's account of a wait and ours differ by one way through schedule(), at most. */
#define MAX_CORRECTION_NS NSEC_PER_MSEC

/* No quota has a longer period, so a throttle whose record was lost is over by then. */
#define MAX_QUOTA_PERIOD_NS NSEC_PER_SEC

struct vcpu_thread {
	struct vcpu_interval open;
	LIST_ENTRY(vcpu_thread) in_queue; /* while .is_queued */
	uint64_t ready_since;		  /* 0 if we did not see it become ready */
	uint64_t known_at;		  /* a time at which its tid was surely this vCPU's */
	enum ptwho_run_state before;	  /* the state before the open one */
	bool is_queued;
	bool has_holders;   /* .queues knows it to be waiting */
	bool halting;	    /* its last exit asked for sleep */
	bool was_preempted; /* in the queue where it still waits */
	bool moves_unseen;  /* it may have gone on to another queue, so its holders are unknown */
	bool is_realtime;
	bool is_throttled; /* it left its CPU with PTWHO_SWITCH_THROTTLED */
	bool in_doubt;	   /* the record of its end may have been lost */
	struct identity vcpu;
};

struct scheduled_cpu {
	LIST_HEAD(, vcpu_thread) ready;
	struct throttles throttles;
	bool throttles_threads; /* see PTWHO_THROTTLE_THREADS */
	/* The thread that runs. It is known as a vCPU's only from its first entry on. */
	int32_t pid, tid;
	uint32_t flags;
	uint64_t cgroup;
};

static struct scheduled_cpu *get_cpu(struct vcpu_states *states, uint32_t cpu)
{
	if (!states->cpus[cpu])
		states->cpus[cpu] = calloc(1, sizeof(*states->cpus[cpu]));
	states->cpu_limit = max_u64(states->cpu_limit, cpu + 1);
	return states->cpus[cpu];
}

static int tell(struct vcpu_states *states, struct vcpu_interval interval)
{
	if (interval.state == PTWHO_RUN_UNKNOWN || interval.state == PTWHO_RUN_RUNNING ||
	    !states->interval ||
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

static int end_interval(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time)
{
	int err = cut(states, thread, time);

	if (!err && thread->has_holders)
		err = wait_end(states->queues, thread->open.sums, thread->open.cpu, time);
	thread->has_holders = false;
	return err;
}

static uint32_t find_quota(const struct vcpu_states *states, const struct vcpu_thread *thread)
{
	const struct scheduled_cpu *cpu = thread->is_queued ? states->cpus[thread->open.cpu] : NULL;

	if (!cpu || thread->is_realtime || (cpu->throttles_threads && !thread->is_throttled))
		return 0;
	return throttles_find(&cpu->throttles, analysis_cgroups(states->analysis),
			      thread->vcpu.host_cgroup);
}

/* A thread that has just been preempted shows that its cgroup was not throttled on that CPU. */
static bool may_be_throttled_unseen(const struct vcpu_states *states,
				    const struct vcpu_thread *thread)
{
	return thread->open.start < states->throttles_unknown_until && !thread->was_preempted;
}

static int begin_interval(struct vcpu_states *states, struct vcpu_thread *thread,
			  enum vcpu_news news)
{
	struct vcpu_interval *open = &thread->open;
	int err = 0;

	open->quota = find_quota(states, thread);
	open->is_held = thread->is_queued && !open->quota && !thread->moves_unseen &&
			!may_be_throttled_unseen(states, thread);
	thread->has_holders = states->queues && open->is_held;
	if (thread->has_holders)
		err = wait_begin(states->queues, open->sums, open->cpu, open->start);
	return err || !states->watcher ? err : states->watcher->change(states->watcher, news, open);
}

static int change_for(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time,
		      enum ptwho_run_state state, uint32_t cpu, enum vcpu_news news)
{
	int err = end_interval(states, thread, time);

	if (thread->is_queued)
		LIST_REMOVE(thread, in_queue);
	thread->is_queued = false;
	if (state == PTWHO_RUN_READY && cpu < PTWHO_MAX_CPUS) {
		struct scheduled_cpu *queue = get_cpu(states, cpu);

		if (!queue)
			return -ENOMEM;
		LIST_INSERT_HEAD(&queue->ready, thread, in_queue);
		thread->is_queued = true;
	}
	thread->ready_since = state == PTWHO_RUN_READY && news == VCPU_CHANGES ? time : 0;
	thread->moves_unseen &= state == PTWHO_RUN_READY;
	thread->was_preempted = thread->open.state == PTWHO_RUN_RUNNING;
	if (state != thread->open.state)
		thread->before = thread->open.state;
	thread->open.state = state;
	thread->open.cpu = cpu;
	return err ?: begin_interval(states, thread, news);
}

static int change(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time,
		  enum ptwho_run_state state, uint32_t cpu)
{
	/* While records are being lost, any state may have ended unseen. */
	return states->gaps ? 0 : change_for(states, thread, time, state, cpu, VCPU_CHANGES);
}

/* Begins a new interval of the same wait, if a quota has begun or ceased to hold the thread back.
 */
static int check_quota(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time)
{
	if (find_quota(states, thread) == thread->open.quota)
		return 0;
	thread->is_throttled &= find_quota(states, thread) != 0;
	return end_interval(states, thread, time) ?: begin_interval(states, thread, VCPU_CHANGES);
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
	if (delay < seen) {
		err = end_interval(states, thread, max_u64(since + delay, thread->open.start));
		thread->open.state = thread->before;
		thread->open.quota = 0;
		return err;
	}

	early.start = since - min_u64(since, delay - seen);
	early.end = since;
	if (thread->has_holders &&
	    analysis_clip(states->analysis, early.cpu, &early.start, &early.end))
		err = wait_add_lead(states->queues, early.sums, early.cpu, early.start, early.end);
	return err ?: tell(states, early);
}

static int drop(struct vcpu_states *states, struct vcpu_thread *thread, uint64_t time)
{
	int err = change_for(states, thread, time, PTWHO_RUN_UNKNOWN, PTWHO_NO_CPU, VCPU_IS_GONE);

	if (states->put_sums && thread->open.sums)
		states->put_sums(states, thread->open.sums);
	map_remove(&states->threads, thread);
	return err;
}

static bool runs_vcpu(const struct vcpu_thread *thread, const struct ptwho_vcpu *vcpu)
{
	return thread->vcpu.vm_id == vcpu->vm_id && thread->vcpu.vcpu == (int32_t)vcpu->vcpu;
}

/* A VMM may hand a vCPU to another thread. */
static int drop_threads_of(struct vcpu_states *states, const struct ptwho_vcpu *vcpu, uint64_t time)
{
	struct vcpu_thread *thread;
	int err = 0;

	map_for_each(&states->threads, thread) {
		if (!err && runs_vcpu(thread, vcpu))
			err = drop(states, thread, time);
	}
	return err;
}

static void place(const struct vcpu_states *states, struct vcpu_thread *thread, uint64_t cgroup,
		  uint32_t flags)
{
	thread->vcpu.host_cgroup = owners_cgroup(analysis_owners(states->analysis), NULL, cgroup);
	thread->is_realtime = flags & PTWHO_SWITCH_REALTIME;
}

/* A VM's record may rename it, or give another VM a namesake. */
static void update_names(struct vcpu_states *states)
{
	const struct owners *owners = analysis_owners(states->analysis);
	struct vcpu_thread *thread;

	/* Each dump repeats that record for every vCPU. */
	if (states->named_at_change == owners->changes)
		return;
	states->named_at_change = owners->changes;
	map_for_each(&states->threads, thread) {
		struct identity who = NOBODY;

		identify_vcpu(owners, NULL, thread->open.tid, &who);
		if (who.vm_id != thread->vcpu.vm_id)
			continue;
		memcpy(thread->vcpu.vm, who.vm, sizeof(who.vm));
		thread->vcpu.vm_has_namesake = who.vm_has_namesake;
	}
}

static int take_vcpu(struct vcpu_states *states, const struct ptwho_record *record,
		     const struct ptwho_vcpu *vcpu)
{
	const struct scheduled_cpu *cpu =
		record->cpu < PTWHO_MAX_CPUS ? states->cpus[record->cpu] : NULL;
	struct vcpu_thread *thread = map_find(&states->threads, &vcpu->tid);
	struct identity who = NOBODY;

	if (!identify_vcpu(analysis_owners(states->analysis), NULL, vcpu->tid, &who) ||
	    who.vm_id != vcpu->vm_id || who.vcpu != (int32_t)vcpu->vcpu)
		return 0;
	if (!thread || !runs_vcpu(thread, vcpu)) {
		int err = thread ? drop(states, thread, record->time) : 0;

		err = err ?: drop_threads_of(states, vcpu, record->time);
		thread = err ? NULL : map_get(&states->threads, &vcpu->tid);
		if (!thread)
			return err ?: -ENOMEM;
		thread->open = (struct vcpu_interval){ &thread->vcpu, .tid = vcpu->tid };
		thread->open.sums = states->get_sums ? states->get_sums(states, &who) : NULL;
		if (states->get_sums && !thread->open.sums)
			return -ENOMEM;
	}
	who.host_cgroup = thread->vcpu.host_cgroup;
	thread->vcpu = who;
	thread->known_at = record->time;
	thread->in_doubt = false;
	if (cpu && cpu->tid == vcpu->tid)
		place(states, thread, cpu->cgroup, cpu->flags);
	return 0;
}

static int leave(struct vcpu_states *states, struct vcpu_thread *thread,
		 const struct ptwho_record *record, const struct ptwho_switch *news)
{
	thread->is_throttled = news->flags & PTWHO_SWITCH_THROTTLED;
	if (news->leave == PTWHO_LEAVE_DEAD)
		return drop(states, thread, record->time);
	if (news->leave == PTWHO_LEAVE_PREEMPTED)
		return change(states, thread, record->time, PTWHO_RUN_READY, record->cpu);
	return change(states, thread, record->time,
		      thread->halting ? PTWHO_RUN_HALTED : PTWHO_RUN_BLOCKED, record->cpu);
}

static int arrive(struct vcpu_states *states, struct vcpu_thread *thread,
		  const struct ptwho_record *record, const struct ptwho_switch *news)
{
	int err = 0;

	if (thread->in_doubt && news->next.born > thread->known_at)
		return drop(states, thread, record->time);
	if (news->flags & PTWHO_SWITCH_DELAY)
		err = correct_wait(states, thread, record->time, news->delay);
	err = err ?: change(states, thread, record->time, PTWHO_RUN_RUNNING, record->cpu);
	place(states, thread, news->cgroup, news->flags);
	if (err || states->gaps || !states->scheduled)
		return err;
	return states->scheduled(states, &thread->open);
}

static int take_switch(struct vcpu_states *states, const struct ptwho_record *record,
		       const struct ptwho_switch *news)
{
	struct vcpu_thread *thread = map_find(&states->threads, &record->tid);
	struct scheduled_cpu *cpu;
	int err;

	if (record->cpu >= PTWHO_MAX_CPUS)
		return 0;
	cpu = get_cpu(states, record->cpu);
	if (!cpu)
		return -ENOMEM;
	cpu->pid = news->next.pid;
	cpu->tid = news->next.tid;
	cpu->cgroup = news->cgroup;
	cpu->flags = news->flags;

	err = thread ? leave(states, thread, record, news) : 0;
	thread = map_find(&states->threads, &news->next.tid);
	return err || !thread ? err : arrive(states, thread, record, news);
}

static int take_wake(struct vcpu_states *states, const struct ptwho_record *record,
		     const struct ptwho_wake *wake)
{
	struct vcpu_thread *thread = map_find(&states->threads, &wake->tid);
	enum ptwho_run_state state = thread ? thread->open.state : PTWHO_RUN_UNKNOWN;

	/* It may be woken before it has left its CPU. */
	if (state == PTWHO_RUN_UNKNOWN || state == PTWHO_RUN_RUNNING)
		return 0;
	/* Since Linux 6.12 a sleeping thread may stay in its queue for a while, and be moved. */
	if (record->type == PTWHO_RECORD_MIGRATE) {
		thread->moves_unseen = wake->flags & PTWHO_WAKE_MOVES_UNSEEN;
		return change(states, thread, record->time, state, wake->cpu);
	}
	if (state == PTWHO_RUN_READY)
		return 0;
	return change(states, thread, record->time, PTWHO_RUN_READY, wake->cpu);
}

static int take_state(struct vcpu_states *states, uint64_t time,
		      const struct ptwho_vcpu_state *news)
{
	struct vcpu_thread *thread = map_find(&states->threads, &news->tid);

	/* A dump states the throttles before the vCPUs. */
	states->throttles_unknown_until = 0;
	if (!thread || thread->open.state != PTWHO_RUN_UNKNOWN || news->state > PTWHO_RUN_BLOCKED ||
	    states->gaps)
		return 0;
	place(states, thread, news->cgroup, news->flags);
	thread->is_throttled = news->flags & PTWHO_SWITCH_THROTTLED;
	thread->halting = news->state == PTWHO_RUN_HALTED;
	return change_for(states, thread, time, news->state, news->cpu, VCPU_IS_FOUND);
}

static int take_exit(struct vcpu_states *states, const struct ptwho_record *record,
		     const struct ptwho_vm_exit *exit)
{
	struct vcpu_thread *thread = map_find(&states->threads, &record->tid);

	if (!thread)
		return 0;
	thread->halting = vm_exit_halts(exit->reason);
	if (!states->watcher || states->gaps || exit->vm_id != thread->vcpu.vm_id ||
	    record->cpu >= PTWHO_MAX_CPUS)
		return 0;
	return states->watcher->exit(states->watcher, &thread->vcpu, record, exit);
}

static int take_throttle(struct vcpu_states *states, uint64_t time,
			 const struct ptwho_throttle *news)
{
	uint32_t cgroup = owners_cgroup(analysis_owners(states->analysis), NULL, news->cgroup);
	struct scheduled_cpu *cpu;
	struct vcpu_thread *thread;
	int err = 0;

	/* A dump may state throttling even where no hook would tell of its end. */
	if (!(analysis_host(states->analysis)->flags & PTWHO_HOST_QUOTAS) || !cgroup ||
	    news->cpu >= PTWHO_MAX_CPUS || states->gaps)
		return 0;
	cpu = get_cpu(states, news->cpu);
	if (!cpu || throttles_set(&cpu->throttles, news->cgroup, cgroup, news->throttled))
		return -ENOMEM;
	cpu->throttles_threads |= news->throttled == PTWHO_THROTTLE_THREADS;
	for (thread = LIST_FIRST(&cpu->ready); thread && !err; thread = LIST_NEXT(thread, in_queue))
		err = check_quota(states, thread, time);
	return err;
}

/* A cgroup that is removed while it is throttled gets no record of the throttle's end. */
static void forget_removed_cgroups(struct vcpu_states *states, uint64_t id)
{
	for (uint32_t i = 0; i < states->cpu_limit; i++) {
		if (states->cpus[i] && states->cpus[i]->throttles.count)
			throttles_forget_removed(&states->cpus[i]->throttles,
						 analysis_owners(states->analysis), id);
	}
}

static int take_move(struct vcpu_states *states, uint64_t time,
		     const struct ptwho_cgroup_move *move)
{
	uint32_t cgroup = owners_cgroup(analysis_owners(states->analysis), NULL, move->cgroup);
	struct vcpu_thread *thread;
	int err = 0;

	for (uint32_t i = 0; i < states->cpu_limit; i++) {
		struct scheduled_cpu *cpu = states->cpus[i];

		if (cpu && move_includes(move, cpu->pid, cpu->tid))
			cpu->cgroup = move->cgroup;
	}
	map_for_each(&states->threads, thread) {
		if (err || !move_includes(move, thread->vcpu.vm_pid, thread->open.tid))
			continue;
		thread->vcpu.host_cgroup = cgroup;
		err = check_quota(states, thread, time);
	}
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
		struct ptwho_throttle throttle;
		struct ptwho_cgroup_move move;
		uint64_t cgroup_id; /* with which a struct ptwho_cgroup begins */
	} body;

	/* Without wakes, a sleep and the wait after it cannot be told apart. */
	if (!(analysis_host(states->analysis)->flags & PTWHO_HOST_EXITS))
		return 0;
	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_VCPU:
		return take_vcpu(states, record, &body.vcpu);
	case PTWHO_RECORD_VM:
		update_names(states);
		return 0;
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
		return take_exit(states, record, &body.exit);
	case PTWHO_RECORD_THROTTLE:
		return take_throttle(states, record->time, &body.throttle);
	case PTWHO_RECORD_CGROUP:
		forget_removed_cgroups(states, body.cgroup_id);
		return 0;
	case PTWHO_RECORD_CGROUP_MOVE:
		return take_move(states, record->time, &body.move);
	default:
		return 0;
	}
}

static int lose_states(struct vcpu_states *states, uint64_t time)
{
	struct vcpu_thread *thread;
	int err = 0;

	map_for_each(&states->threads, thread) {
		thread->in_doubt = true;
		err = err ?: change(states, thread, time, PTWHO_RUN_UNKNOWN, PTWHO_NO_CPU);
	}
	for (uint32_t i = 0; i < states->cpu_limit; i++) {
		if (states->cpus[i])
			states->cpus[i]->throttles.count = 0;
	}
	return err;
}

/* Any CPU may wake or move any thread, so a loss on one leaves the state of every vCPU unknown. */
static int take_gap(struct listener *listener, uint64_t time, bool begins)
{
	struct vcpu_states *states = container_of(listener, struct vcpu_states, listener);
	int err = begins && !states->gaps ? lose_states(states, time) : 0;

	states->gaps += begins ? 1 : -1;
	if (analysis_host(states->analysis)->flags & PTWHO_HOST_QUOTAS)
		states->throttles_unknown_until = time + MAX_QUOTA_PERIOD_NS;
	return err;
}

/* What happened between two recordings is not known. */
static int take_break(struct listener *listener)
{
	return vcpu_states_finish(container_of(listener, struct vcpu_states, listener));
}

int vcpu_states_finish(struct vcpu_states *states)
{
	uint64_t now = analysis_now(states->analysis);
	int err = lose_states(states, now);
	struct vcpu_thread *thread;

	map_for_each(&states->threads, thread)
		err = err ?: drop(states, thread, now);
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
	states->listener = (struct listener){
		.record = take_record,
		.end = take_break,
		.sideband_gap = take_gap,
		.sums = true,
	};
	states->analysis = analysis;
	states->threads = MAP_OF(int32_t, struct vcpu_thread);
	analysis_listen(analysis, &states->listener);
}

void vcpu_states_done(struct vcpu_states *states)
{
	for (uint32_t i = 0; i < states->cpu_limit; i++) {
		if (states->cpus[i])
			free(states->cpus[i]->throttles.entries);
		free(states->cpus[i]);
	}
	map_clear(&states->threads);
}
