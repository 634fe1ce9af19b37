/* SPDX-License-Identifier: MIT */
/*
 * The state machines of tasks and executors. A source (the scheduler or the markers) reports what
 * was recorded, in any order and with any part missing. The tracker infers what is missing, so that
 * the hooks always come in a valid sequence.
 */
#ifndef TASK_TRACKER_H
#define TASK_TRACKER_H

#include <ptwho/task.h>

#include "attrib/selection.h"

struct task {
	struct ptwho_task public;
	struct identity who;
	struct ptwho_thread_context context;
	struct executor *executor; /* while it runs */
	uint64_t since;		   /* when its wait or its run began, or PTWHO_UNKNOWN */
	uint64_t losses;	   /* the tracker's .losses at this task's last event */
	int64_t correction;	   /* from the wait before this run to the kernel's run delay */
	bool created;		   /* before that, a name or a wake calls no hook */
	bool has_matched;	   /* the selection, at some time */
	bool told;		   /* the task_new hook has been called */
	bool woken;		   /* during this run, or before it was created */
	bool deadline_is_next;	   /* the deadline was set in this run, for the next */
};

struct executor {
	struct ptwho_executor public;
	struct identity who;
	struct ptwho_thread_context context;
	struct task *task;
	uint32_t cpu; /* of its last event */
	bool told;
};

/* Start from zeros, with .hooks and .selection set. */
struct tracker {
	ptwho_task_hook *hooks[PTWHO_HOOKS];
	void *user;
	const struct selection *selection;
	bool tells_of_everyone;

	/* The time, CPU and flags of the current event, which tracker_move() sets. */
	uint64_t now;
	uint32_t cpu;
	uint32_t flags;

	uint64_t serial;
	uint64_t losses[PTWHO_SOURCES];
	int error; /* the first one. After it, no hook is called */
};

#define INFERRED PTWHO_TASK_INFERRED

void tracker_move(struct tracker *tracker, uint64_t time, uint32_t cpu, uint32_t flags);

/* Notes that a source lost events, so waits and deadlines that began before now are unknown. */
static inline void tracker_doubt(struct tracker *tracker, enum ptwho_task_source source)
{
	tracker->losses[source]++;
}

/* NULL, with the tracker's error set, if memory ran out. task_end() frees it. */
struct task *task_alloc(struct tracker *tracker, enum ptwho_task_source source, uint32_t id,
			const struct identity *who);
void task_identify(struct task *task, const struct identity *who);

/* For a task that runs on a CPU that is not followed: its wait and deadline become unknown. */
static inline void task_lose_track(struct task *task)
{
	task->since = PTWHO_UNKNOWN;
	task->public.deadline = 0;
}

void executor_init(struct tracker *tracker, struct executor *executor,
		   enum ptwho_task_source source, uint32_t id, const struct identity *who);

/* @flags is 0 or INFERRED. */
void executor_poll_start(struct tracker *tracker, struct executor *executor, uint32_t flags);
void executor_drained(struct tracker *tracker, struct executor *executor, uint32_t flags);
void executor_sleeps(struct tracker *tracker, struct executor *executor, uint32_t flags);
/* The executor can no longer be followed. Ends its task's run, with the length seen so far. */
void executor_cut(struct tracker *tracker, struct executor *executor);

void task_new(struct tracker *tracker, struct task *task, uint32_t flags);
/* Frees the task, so drop any pointer to it. If it is running, that waits until the run ends. */
void task_end(struct tracker *tracker, struct task *task, uint32_t flags);
void task_ready(struct tracker *tracker, struct task *task, uint32_t flags);
void task_exec_begin(struct tracker *tracker, struct executor *executor, struct task *task,
		     uint32_t flags);
/* Ends the run of the executor's task, if any. With INFERRED, the run's length is unknown. */
void task_exec_end(struct tracker *tracker, struct executor *executor, uint32_t flags);
void task_set_name(struct tracker *tracker, struct task *task, const char *name);
void task_set_priority(struct tracker *tracker, struct task *task, int32_t priority);
void task_set_deadline(struct tracker *tracker, struct task *task, uint64_t deadline);

#endif /* TASK_TRACKER_H */
