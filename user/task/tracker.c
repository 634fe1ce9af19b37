// SPDX-License-Identifier: MIT
#include "task/tracker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "record/schemas.h"
#include "task/context.h"
#include "util/text.h"
#include "util/util.h"

void tracker_move(struct tracker *tracker, uint64_t time, uint32_t cpu, uint32_t flags)
{
	tracker->now = max_u64(tracker->now, time);
	tracker->cpu = cpu;
	tracker->flags = flags;
}

static void call(struct tracker *tracker, struct ptwho_task_event *event)
{
	if (tracker->error || !tracker->hooks[event->hook])
		return;
	event->flags |= tracker->flags;
	event->cpu = tracker->cpu;
	event->time = tracker->now;
	tracker->error = tracker->hooks[event->hook](tracker->user, event);
}

static void tell_of_executor(struct tracker *tracker, struct executor *executor,
			     enum ptwho_hook hook, uint32_t flags)
{
	executor->cpu = tracker->cpu;
	if (executor->told)
		call(tracker, &(struct ptwho_task_event){ .hook = hook,
							  .flags = flags,
							  .duration = PTWHO_UNKNOWN,
							  .executor = &executor->public });
}

static void tell_timed(struct tracker *tracker, const struct task *task, enum ptwho_hook hook,
		       uint32_t flags, uint64_t duration)
{
	if (task->told)
		call(tracker, &(struct ptwho_task_event){
				      .hook = hook,
				      .flags = flags,
				      .duration = duration,
				      .executor = task->executor ? &task->executor->public : NULL,
				      .task = &task->public });
}

static void tell(struct tracker *tracker, const struct task *task, enum ptwho_hook hook,
		 uint32_t flags)
{
	tell_timed(tracker, task, hook, flags, PTWHO_UNKNOWN);
}

void task_identify(struct task *task, const struct identity *who)
{
	task->who = *who;
	context_of(who, &task->context);
}

struct task *task_alloc(struct tracker *tracker, enum ptwho_task_source source, uint32_t id,
			const struct identity *who)
{
	struct task *task = calloc(1, sizeof(*task));

	if (!task) {
		tracker->error = tracker->error ?: -ENOMEM;
		return NULL;
	}
	task->public = (struct ptwho_task){ .serial = ++tracker->serial,
					    .id = id,
					    .source = source,
					    .priority = PTWHO_NO_PRIORITY,
					    .context = &task->context };
	task->since = PTWHO_UNKNOWN;
	task->losses = tracker->losses[source];
	task_identify(task, who);
	return task;
}

void executor_init(struct tracker *tracker, struct executor *executor,
		   enum ptwho_task_source source, uint32_t id, const struct identity *who)
{
	*executor = (struct executor){
		.public = { ++tracker->serial, id, source, .context = &executor->context },
		.who = *who,
		/* The scheduler's executors are CPUs, which match any selection. */
		.told = source == PTWHO_SOURCE_SCHEDULER || tracker->tells_of_everyone ||
			selection_has_identity(tracker->selection, who),
	};
	context_of(who, &executor->context);
}

/*
 * Announces a task to the hooks once it matches the selection, which may be late, as after an exec.
 * The hooks that lead to its current state are called at once.
 */
static void introduce(struct tracker *tracker, struct task *task, uint32_t flags)
{
	struct executor *executor = task->executor;
	uint8_t state = task->public.state;

	if (task->created && !task->has_matched)
		task->has_matched = selection_has_identity(tracker->selection, &task->who);
	if (task->told || !task->created || !(task->has_matched || tracker->tells_of_everyone))
		return;
	task->told = true;
	task->executor = NULL;
	task->public.state = PTWHO_TASK_SPAWNED;
	tell(tracker, task, PTWHO_HOOK_TASK_NEW, flags);
	if (*task->public.name)
		tell(tracker, task, PTWHO_HOOK_TASK_NAME_SET, flags);
	if (task->public.priority != PTWHO_NO_PRIORITY)
		tell(tracker, task, PTWHO_HOOK_TASK_PRIORITY_SET, flags);
	if (task->public.deadline)
		tell(tracker, task, PTWHO_HOOK_TASK_DEADLINE_SET, flags);
	if (state != PTWHO_TASK_WAITING && state != PTWHO_TASK_RUNNING)
		return;

	task->public.state = PTWHO_TASK_WAITING;
	tell(tracker, task, PTWHO_HOOK_TASK_READY_BEGIN, INFERRED);
	if (!executor)
		return;
	task->executor = executor;
	task->public.state = PTWHO_TASK_RUNNING;
	task->since = tracker->now;
	tell(tracker, task, PTWHO_HOOK_TASK_EXEC_BEGIN, INFERRED);
	if (task->woken)
		tell(tracker, task, PTWHO_HOOK_TASK_READY_BEGIN, INFERRED);
}

/* Call this before any other change to a task: it applies losses, and announces the task. */
static void refresh(struct tracker *tracker, struct task *task)
{
	uint64_t losses = tracker->losses[task->public.source];

	/* After a loss, the task's times are unknown, unless it still runs on the same CPU. */
	if (task->losses != losses && !(task->executor && task->executor->cpu == tracker->cpu))
		task_lose_track(task);
	task->losses = losses;
	introduce(tracker, task, INFERRED);
}

static uint64_t elapsed(const struct tracker *tracker, const struct task *task)
{
	return task->since == PTWHO_UNKNOWN ? PTWHO_UNKNOWN : tracker->now - task->since;
}

/* Returns PTWHO_TASK_LATE, once, if the task has work left and its deadline has passed. */
static uint32_t judge(const struct tracker *tracker, struct task *task)
{
	uint8_t state = task->public.state;

	if (!task->public.deadline || tracker->now <= task->public.deadline ||
	    (state != PTWHO_TASK_WAITING && state != PTWHO_TASK_RUNNING))
		return 0;
	task->public.deadline = 0;
	return PTWHO_TASK_LATE;
}

void task_new(struct tracker *tracker, struct task *task, uint32_t flags)
{
	refresh(tracker, task);
	if (task->created)
		return;
	task->created = true;
	/* A wake that came before a recorded task_new was for the id's previous task. */
	if (task->woken && flags & INFERRED)
		task->public.state = PTWHO_TASK_WAITING;
	else
		task->since = PTWHO_UNKNOWN;
	task->woken = false;
	introduce(tracker, task, flags);
}

void task_end(struct tracker *tracker, struct task *task, uint32_t flags)
{
	uint64_t waited;

	refresh(tracker, task);
	waited = task->public.state == PTWHO_TASK_WAITING ? elapsed(tracker, task) : PTWHO_UNKNOWN;
	flags |= judge(tracker, task);
	task->public.deadline = 0;
	task->public.state = PTWHO_TASK_ENDED;
	tell_timed(tracker, task, PTWHO_HOOK_TASK_END, flags, waited);
	if (!task->executor)
		free(task);
}

void task_ready(struct tracker *tracker, struct task *task, uint32_t flags)
{
	refresh(tracker, task);
	if (task->woken || task->public.state == PTWHO_TASK_WAITING)
		return;
	if (!task->executor)
		task->since = tracker->now;
	if (task->executor || !task->created)
		task->woken = true;
	else
		task->public.state = PTWHO_TASK_WAITING;
	tell(tracker, task, PTWHO_HOOK_TASK_READY_BEGIN, flags);
}

static void end_run(struct tracker *tracker, struct executor *executor, uint32_t flags, bool timed)
{
	struct task *task = executor->task;
	uint64_t ran = PTWHO_UNKNOWN;

	if (!task)
		return;
	if (task->public.state != PTWHO_TASK_ENDED)
		refresh(tracker, task);
	if (timed) {
		ran = elapsed(tracker, task);
		flags |= judge(tracker, task);
	}
	if (flags & INFERRED || (!task->woken && !task->deadline_is_next))
		task->public.deadline = 0;
	if (task->public.state != PTWHO_TASK_ENDED)
		task->public.state = task->woken ? PTWHO_TASK_WAITING : PTWHO_TASK_IDLE;
	task->since = flags & INFERRED ? PTWHO_UNKNOWN : tracker->now;
	task->woken = false;
	task->deadline_is_next = false;
	executor->public.state = PTWHO_EXECUTOR_SCHEDULING;
	executor->task = NULL;
	tell_timed(tracker, task, PTWHO_HOOK_TASK_EXEC_END, flags, ran);
	task->executor = NULL;
	if (task->public.state == PTWHO_TASK_ENDED)
		free(task);
}

void task_exec_end(struct tracker *tracker, struct executor *executor, uint32_t flags)
{
	end_run(tracker, executor, flags, !(flags & INFERRED));
}

void task_exec_begin(struct tracker *tracker, struct executor *executor, struct task *task,
		     uint32_t flags)
{
	uint64_t waited;

	task_exec_end(tracker, executor, INFERRED);
	if (task->executor)
		task_exec_end(tracker, task->executor, INFERRED);
	if (executor->public.state == PTWHO_EXECUTOR_IDLE)
		executor_poll_start(tracker, executor, INFERRED);
	task_new(tracker, task, INFERRED);
	if (task->public.state != PTWHO_TASK_WAITING) {
		task->public.state = PTWHO_TASK_WAITING;
		task->since = PTWHO_UNKNOWN;
		tell(tracker, task, PTWHO_HOOK_TASK_READY_BEGIN, INFERRED);
	}

	waited = flags & INFERRED ? PTWHO_UNKNOWN : elapsed(tracker, task);
	task->public.state = PTWHO_TASK_RUNNING;
	task->since = tracker->now;
	task->executor = executor;
	executor->public.state = PTWHO_EXECUTOR_POLLING;
	executor->task = task;
	executor->cpu = tracker->cpu;
	tell_timed(tracker, task, PTWHO_HOOK_TASK_EXEC_BEGIN, flags, waited);
	task->correction = 0;
}

void task_set_name(struct tracker *tracker, struct task *task, const char *name)
{
	if (strncmp(task->public.name, name, sizeof(task->public.name) - 1) != 0) {
		memset(task->public.name, 0, sizeof(task->public.name));
		text_copy(task->public.name, sizeof(task->public.name), name, strlen(name));
		tell(tracker, task, PTWHO_HOOK_TASK_NAME_SET, 0);
	}
	refresh(tracker, task);
}

void task_set_priority(struct tracker *tracker, struct task *task, int32_t priority)
{
	refresh(tracker, task);
	if (task->public.priority == priority)
		return;
	task->public.priority = priority;
	tell(tracker, task, PTWHO_HOOK_TASK_PRIORITY_SET, 0);
}

void task_set_deadline(struct tracker *tracker, struct task *task, uint64_t deadline)
{
	uint32_t flags;

	refresh(tracker, task);
	flags = judge(tracker, task);
	task->public.deadline = deadline;
	task->deadline_is_next = task->executor != NULL;
	tell(tracker, task, PTWHO_HOOK_TASK_DEADLINE_SET, flags);
}

void executor_poll_start(struct tracker *tracker, struct executor *executor, uint32_t flags)
{
	if (executor->public.state != PTWHO_EXECUTOR_IDLE)
		executor_drained(tracker, executor, INFERRED);
	executor->public.state = PTWHO_EXECUTOR_SCHEDULING;
	tell_of_executor(tracker, executor, PTWHO_HOOK_POLL_START, flags);
}

void executor_drained(struct tracker *tracker, struct executor *executor, uint32_t flags)
{
	task_exec_end(tracker, executor, INFERRED);
	if (executor->public.state == PTWHO_EXECUTOR_IDLE)
		executor_poll_start(tracker, executor, INFERRED);
	executor->public.state = PTWHO_EXECUTOR_IDLE;
	tell_of_executor(tracker, executor, PTWHO_HOOK_EXECUTOR_IDLE, flags);
}

void executor_sleeps(struct tracker *tracker, struct executor *executor, uint32_t flags)
{
	if (executor->public.state != PTWHO_EXECUTOR_IDLE)
		executor_drained(tracker, executor, INFERRED);
	tell_of_executor(tracker, executor, PTWHO_HOOK_IDLE, flags);
}

void executor_cut(struct tracker *tracker, struct executor *executor)
{
	uint32_t cpu = tracker->cpu;

	if (executor->public.state == PTWHO_EXECUTOR_IDLE)
		return;
	tracker->cpu = executor->cpu;
	end_run(tracker, executor, INFERRED, true);
	executor_drained(tracker, executor, INFERRED);
	tracker->cpu = cpu;
}

const char *ptwho_hook_name(unsigned int hook)
{
	return hook < PTWHO_HOOKS ? schema_find(PTWHO_RECORD_POLL_START + hook, 0)->name : NULL;
}
