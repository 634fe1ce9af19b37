// SPDX-License-Identifier: MIT
#include "task/scheduler.h"

#include <errno.h>

#include "util/text.h"
#include "util/util.h"

#define IDLE_TID 0

/* The kernel's account of a wait and ours differ by one way through schedule(), at most. */
#define MAX_CORRECTION_NS ((int64_t)NSEC_PER_MSEC)

struct thread {
	struct ptwho_thread latest; /* .born is 0 while only its ids are known */
	struct ptwho_attributes attributes;
	struct task *task; /* NULL until it is forked, woken or run while CPUs are followed */
	bool ready;	   /* it waits for a CPU, whether or not that is followed */
	uint32_t queue;	   /* that CPU */
	uint64_t queued;   /* since when, or 0 if that was not recorded */
};

struct cpu {
	struct executor executor;
	int32_t tid; /* of the running thread, or NO_ID */
	bool traced, followed;
	bool has_unseen_waits; /* which began while it was not followed */
};

static void *need(struct scheduler *scheduler, void *pointer)
{
	if (!pointer && !scheduler->tracker->error)
		scheduler->tracker->error = -ENOMEM;
	return pointer;
}

static bool has_all_hooks(const struct scheduler *scheduler)
{
	return analysis_host(scheduler->analysis)->flags & PTWHO_HOST_TASKS;
}

static struct cpu *get_cpu(struct scheduler *scheduler, uint32_t number)
{
	struct cpu *cpu;

	if (number >= PTWHO_MAX_CPUS)
		return NULL;
	cpu = need(scheduler, map_get(&scheduler->cpus, &number));
	if (cpu && !cpu->executor.public.serial) {
		executor_init(scheduler->tracker, &cpu->executor, PTWHO_SOURCE_SCHEDULER, number,
			      &NOBODY);
		cpu->tid = NO_ID;
	}
	return cpu;
}

static void end_thread(struct scheduler *scheduler, struct thread *thread, uint32_t flags)
{
	if (!thread)
		return;
	if (thread->task)
		task_end(scheduler->tracker, thread->task, flags);
	map_remove(&scheduler->threads, thread);
}

static struct thread *find_thread(const struct scheduler *scheduler, int32_t tid)
{
	return map_find(&scheduler->threads, &tid);
}

/*
 * @born is the thread's start time, or 0 if unknown. A different one means that the tid was reused.
 */
static struct thread *get_thread(struct scheduler *scheduler, int32_t pid, int32_t tid,
				 uint64_t born)
{
	struct thread *thread = find_thread(scheduler, tid);

	if (thread && born && thread->latest.born && thread->latest.born != born) {
		end_thread(scheduler, thread, INFERRED);
		thread = NULL;
	}
	if (thread || tid <= IDLE_TID)
		return thread;
	thread = need(scheduler, map_get(&scheduler->threads, &tid));
	if (thread) {
		thread->latest = (struct ptwho_thread){ .pid = pid, .tid = tid, .born = born };
		thread->attributes.priority =
			has_all_hooks(scheduler) ? PTWHO_DEFAULT_PRIORITY : PTWHO_NO_PRIORITY;
	}
	return thread;
}

static void describe(struct scheduler *scheduler, struct thread *thread)
{
	struct task *task = thread ? thread->task : NULL;
	struct identity who;

	if (!task)
		return;
	analysis_identify(scheduler->analysis, &thread->latest, &who);
	/* A VM's threads outlive it. They keep its name, which says more than their own. */
	if (who.vcpu != NO_ID || (task->who.vcpu == NO_ID && (who.vm_id || !task->who.vm_id)))
		task_identify(task, &who);
	task_set_name(scheduler->tracker, task, who.comm);
	task_set_priority(scheduler->tracker, task, thread->attributes.priority);
}

static struct thread *note_thread(struct scheduler *scheduler, const struct ptwho_thread *news)
{
	struct thread *thread = get_thread(scheduler, news->pid, news->tid, news->born);

	if (!thread)
		return NULL;
	thread->latest = *news;
	describe(scheduler, thread);
	return thread;
}

static struct task *task_of(struct scheduler *scheduler, struct thread *thread, uint32_t flags)
{
	if (!thread || thread->task)
		return thread ? thread->task : NULL;
	thread->task =
		task_alloc(scheduler->tracker, PTWHO_SOURCE_SCHEDULER, thread->latest.tid, &NOBODY);
	describe(scheduler, thread);
	if (thread->task)
		task_new(scheduler->tracker, thread->task, flags);
	return thread->task;
}

static void begin_run(struct scheduler *scheduler, struct cpu *cpu, uint32_t flags)
{
	struct task *task = task_of(scheduler, find_thread(scheduler, cpu->tid), INFERRED);

	if (!task)
		return;
	if (cpu->executor.public.state == PTWHO_EXECUTOR_IDLE)
		executor_poll_start(scheduler->tracker, &cpu->executor, flags);
	task_exec_begin(scheduler->tracker, &cpu->executor, task, flags);
}

static void end_run(struct scheduler *scheduler, struct cpu *cpu, int32_t tid, uint32_t leave)
{
	struct tracker *tracker = scheduler->tracker;
	struct task *task = cpu->executor.task;

	if (!task || (int32_t)task->public.id != tid) {
		task_exec_end(tracker, &cpu->executor, INFERRED);
		return;
	}
	if (leave == PTWHO_LEAVE_DEAD)
		end_thread(scheduler, find_thread(scheduler, tid), 0);
	else if (leave == PTWHO_LEAVE_PREEMPTED && task->public.state == PTWHO_TASK_RUNNING)
		task_ready(tracker, task, 0);
	task_exec_end(tracker, &cpu->executor, 0);
}

static void enqueue(struct scheduler *scheduler, struct thread *thread, struct cpu *cpu)
{
	thread->ready = true;
	thread->queue = cpu->executor.public.id;
	thread->queued = scheduler->tracker->now;
	cpu->has_unseen_waits |= !cpu->followed;
}

/*
 * What makes the wait that ends at this switch as long as the kernel's run delay. The kernel counts
 * the way from a wake to its switch not against the woken thread, but against the one it preempts.
 * It begins to count anew in each queue, and only the moves of vCPUs are recorded.
 */
static int64_t correction(const struct scheduler *scheduler, const struct thread *thread,
			  uint32_t cpu, const struct ptwho_switch *change)
{
	int64_t error = (int64_t)(change->delay - (scheduler->tracker->now - thread->queued));

	if (!(change->flags & PTWHO_SWITCH_DELAY) || !thread->ready || !thread->queued ||
	    thread->queue != cpu || error > MAX_CORRECTION_NS)
		return 0;
	if (error < -MAX_CORRECTION_NS && thread->task->who.vcpu == NO_ID)
		return 0;
	/* What the kernel adds lies before the wait, and so before an edge that has cut it. */
	return error > 0 && thread->task->since > thread->queued ? 0 : error;
}

static void take_switch(struct scheduler *scheduler, const struct ptwho_record *record,
			const struct ptwho_switch *change)
{
	struct cpu *cpu = get_cpu(scheduler, record->cpu);
	struct thread *leaving = find_thread(scheduler, record->tid), *next;

	if (!cpu)
		return;
	if (leaving && change->leave == PTWHO_LEAVE_PREEMPTED)
		enqueue(scheduler, leaving, cpu);
	else if (leaving)
		leaving->ready = false;
	if (cpu->followed)
		end_run(scheduler, cpu, record->tid, change->leave);
	if (change->leave == PTWHO_LEAVE_DEAD)
		end_thread(scheduler, find_thread(scheduler, record->tid), 0);
	next = note_thread(scheduler, &change->next);
	if (next && next->task)
		next->task->correction = correction(scheduler, next, record->cpu, change);
	if (next)
		next->ready = false;
	cpu->tid = change->next.tid;
	if (!cpu->followed) {
		if (next && next->task)
			task_lose_track(next->task);
		return;
	}
	if (cpu->tid != IDLE_TID) {
		begin_run(scheduler, cpu, 0);
		return;
	}
	executor_drained(scheduler->tracker, &cpu->executor, 0);
	if (!has_all_hooks(scheduler))
		executor_sleeps(scheduler->tracker, &cpu->executor, INFERRED);
}

static bool is_followed(const struct scheduler *scheduler, uint32_t number)
{
	const struct cpu *cpu = map_find(&scheduler->cpus, &number);

	return cpu && cpu->followed;
}

static void begin_wait(struct scheduler *scheduler, struct thread *thread, uint32_t flags)
{
	struct tracker *tracker = scheduler->tracker;
	struct task *task = task_of(scheduler, thread, INFERRED);

	if (!task || task->executor)
		return;
	if (task->public.state == PTWHO_TASK_WAITING) {
		/* Woken twice: it ran in between, on a CPU or at a time that was not followed. */
		task->since = tracker->now;
		task->losses = tracker->losses[PTWHO_SOURCE_SCHEDULER];
	}
	if (thread->attributes.policy == PTWHO_POLICY_DEADLINE && !(flags & INFERRED)) {
		task->public.deadline = 0;
		task_set_deadline(tracker, task, tracker->now + thread->attributes.deadline);
	}
	task_ready(tracker, task, flags);
}

static void take_wake(struct scheduler *scheduler, const struct ptwho_wake *wake)
{
	struct thread *thread = get_thread(scheduler, wake->pid, wake->tid, 0);
	struct cpu *cpu = get_cpu(scheduler, wake->cpu);

	/* A thread that is woken before it has left its CPU simply runs on. */
	if (!thread || !cpu || cpu->tid == wake->tid)
		return;
	enqueue(scheduler, thread, cpu);
	if (cpu->followed)
		begin_wait(scheduler, thread, 0);
}

/* A vCPU is found in a queue, to which it may have come at any time before. */
static struct thread *find_waiting(struct scheduler *scheduler, int32_t tid, uint32_t number)
{
	struct thread *thread = find_thread(scheduler, tid);
	struct cpu *cpu = get_cpu(scheduler, number);

	if (!thread || !cpu)
		return NULL;
	if (cpu->followed && !(thread->ready && is_followed(scheduler, thread->queue)))
		begin_wait(scheduler, thread, INFERRED);
	enqueue(scheduler, thread, cpu);
	return thread;
}

static void take_vcpu_state(struct scheduler *scheduler, const struct ptwho_vcpu_state *news)
{
	struct thread *thread = find_thread(scheduler, news->tid);

	if (news->state == PTWHO_RUN_READY && thread && !thread->ready &&
	    find_waiting(scheduler, news->tid, news->cpu))
		thread->queued = 0;
}

static void take_attributes(struct scheduler *scheduler, const struct ptwho_attributes *attributes)
{
	struct thread *thread =
		get_thread(scheduler, attributes->pid, attributes->tid, attributes->born);

	if (!thread)
		return;
	thread->attributes = *attributes;
	if (thread->task)
		task_set_priority(scheduler->tracker, thread->task, attributes->priority);
}

static void resume(struct scheduler *scheduler, struct cpu *cpu)
{
	if (cpu->followed && !cpu->executor.task) {
		tracker_move(scheduler->tracker, 0, cpu->executor.public.id, 0);
		begin_run(scheduler, cpu, INFERRED);
	}
}

static void take_running(struct scheduler *scheduler, uint32_t number, int32_t tid)
{
	struct cpu *cpu = get_cpu(scheduler, number);

	if (!cpu || cpu->tid == tid)
		return;
	executor_cut(scheduler->tracker, &cpu->executor);
	cpu->tid = tid;
	resume(scheduler, cpu);
}

/* When a thread other than the group leader execs, it takes the leader's tid, as a new task. */
static void take_exec(struct scheduler *scheduler, uint32_t cpu, const struct ptwho_exec *exec)
{
	bool takes_over = exec->old_tid && exec->old_tid != exec->thread.tid;

	if (takes_over) {
		end_thread(scheduler, find_thread(scheduler, exec->old_tid), 0);
		end_thread(scheduler, find_thread(scheduler, exec->thread.tid), 0);
		take_running(scheduler, cpu, NO_ID);
	}
	note_thread(scheduler, &exec->thread);
	if (takes_over)
		take_running(scheduler, cpu, exec->thread.tid);
}

/*
 * An exiting thread may still sleep and run again. So if its CPU's switches are recorded, it ends
 * at its last switch and not here.
 */
static void take_exit(struct scheduler *scheduler, uint32_t number, int32_t tid)
{
	const struct cpu *cpu = map_find(&scheduler->cpus, &number);

	if (!cpu || cpu->tid != tid)
		end_thread(scheduler, find_thread(scheduler, tid), 0);
}

/* The others are described anew when they get a CPU. */
static void describe_running(struct scheduler *scheduler)
{
	const struct cpu *cpu;

	map_for_each(&scheduler->cpus, cpu)
		describe(scheduler, find_thread(scheduler, cpu->tid));
}

void scheduler_put(struct scheduler *scheduler, const struct ptwho_record *record,
		   const void *payload)
{
	union {
		struct ptwho_thread thread;
		struct ptwho_switch change;
		struct ptwho_exec exec;
		struct ptwho_wake wake;
		struct ptwho_attributes attributes;
		struct ptwho_vcpu vcpu;
		struct ptwho_vcpu_state state;
	} as;
	struct thread *thread;

	if (record->version)
		return;
	record_read(&as, sizeof(as), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_SWITCH:
		take_switch(scheduler, record, &as.change);
		break;
	case PTWHO_RECORD_WAKE:
		take_wake(scheduler, &as.wake);
		break;
	case PTWHO_RECORD_MIGRATE:
		find_waiting(scheduler, as.wake.tid, as.wake.cpu);
		break;
	case PTWHO_RECORD_VCPU_STATE:
		take_vcpu_state(scheduler, &as.state);
		break;
	case PTWHO_RECORD_CPU_IDLE:
		if (is_followed(scheduler, record->cpu))
			executor_sleeps(scheduler->tracker,
					&get_cpu(scheduler, record->cpu)->executor, 0);
		break;
	case PTWHO_RECORD_ATTRIBUTES:
		take_attributes(scheduler, &as.attributes);
		break;
	case PTWHO_RECORD_THREAD:
		note_thread(scheduler, &as.thread);
		if (as.thread.flags & PTWHO_THREAD_RUNNING)
			take_running(scheduler, record->cpu, as.thread.tid);
		break;
	case PTWHO_RECORD_FORK:
		thread = note_thread(scheduler, &as.thread);
		if (scheduler->followed)
			task_of(scheduler, thread, 0);
		break;
	case PTWHO_RECORD_RENAME:
		note_thread(scheduler, &as.thread);
		break;
	case PTWHO_RECORD_EXEC:
		take_exec(scheduler, record->cpu, &as.exec);
		break;
	case PTWHO_RECORD_EXIT:
		take_exit(scheduler, record->cpu, as.thread.tid);
		break;
	case PTWHO_RECORD_VCPU:
		describe(scheduler, find_thread(scheduler, as.vcpu.tid));
		describe_running(scheduler);
		break;
	case PTWHO_RECORD_CGROUP_MOVE:
		describe_running(scheduler);
		break;
	default:
		break;
	}
}

/* Waits that began before the CPU was followed count from now on, as its run does. */
static void begin_unseen_waits(struct scheduler *scheduler, struct cpu *cpu)
{
	struct thread *thread;

	if (!cpu->followed || !cpu->has_unseen_waits)
		return;
	cpu->has_unseen_waits = false;
	map_for_each(&scheduler->threads, thread) {
		if (thread->ready && thread->queue == cpu->executor.public.id)
			begin_wait(scheduler, thread, INFERRED);
	}
}

static void review(struct scheduler *scheduler, struct cpu *cpu)
{
	bool followed = cpu->traced && scheduler->open;

	if (followed == cpu->followed)
		return;
	cpu->followed = followed;
	if (followed && !scheduler->followed)
		tracker_doubt(scheduler->tracker, PTWHO_SOURCE_SCHEDULER);
	scheduler->followed += followed ? 1 : -1;
	if (followed)
		resume(scheduler, cpu);
	else
		executor_cut(scheduler->tracker, &cpu->executor);
	begin_unseen_waits(scheduler, cpu);
}

void scheduler_set_traced(struct scheduler *scheduler, uint32_t number, bool traced)
{
	struct cpu *cpu = get_cpu(scheduler, number);

	if (!cpu)
		return;
	cpu->traced = traced;
	review(scheduler, cpu);
}

void scheduler_set_open(struct scheduler *scheduler, bool open)
{
	struct cpu *cpu;

	scheduler->open = open;
	map_for_each(&scheduler->cpus, cpu)
		review(scheduler, cpu);
}

void scheduler_forget_running(struct scheduler *scheduler)
{
	struct thread *thread;
	struct cpu *cpu;

	map_for_each(&scheduler->cpus, cpu)
		cpu->tid = NO_ID;
	map_for_each(&scheduler->threads, thread)
		thread->ready = false;
}

void scheduler_init(struct scheduler *scheduler, struct tracker *tracker,
		    const struct analysis *analysis)
{
	*scheduler = (struct scheduler){
		.tracker = tracker,
		.analysis = analysis,
		.threads = MAP_OF(int32_t, struct thread),
		.cpus = MAP_OF(uint32_t, struct cpu),
	};
}

void scheduler_done(struct scheduler *scheduler)
{
	struct thread *thread;
	struct cpu *cpu;

	map_for_each(&scheduler->cpus, cpu)
		executor_cut(scheduler->tracker, &cpu->executor);
	map_for_each(&scheduler->threads, thread)
		end_thread(scheduler, thread, INFERRED);
	map_clear(&scheduler->cpus);
	scheduler->followed = 0;
}
