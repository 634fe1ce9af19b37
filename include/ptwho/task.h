/* SPDX-License-Identifier: MIT */
/*
 * The lives of tasks and of the executors that run them, from the Linux scheduler and from the
 * markers of marker.h. The manual is docs/tasks.md.
 *
 * However the recording begins, ends or breaks, these hooks come in pairs: task_new and task_end,
 * task_exec_begin and task_exec_end, poll_start and executor_idle.
 */
#ifndef PTWHO_TASK_H
#define PTWHO_TASK_H

#include <ptwho/event.h>

#ifdef __cplusplus
extern "C" {
#endif

enum ptwho_hook {
	PTWHO_HOOK_POLL_START,
	PTWHO_HOOK_EXECUTOR_IDLE,
	PTWHO_HOOK_IDLE,
	PTWHO_HOOK_TASK_NEW,
	PTWHO_HOOK_TASK_END,
	PTWHO_HOOK_TASK_READY_BEGIN,
	PTWHO_HOOK_TASK_EXEC_BEGIN,
	PTWHO_HOOK_TASK_EXEC_END,
	PTWHO_HOOK_TASK_NAME_SET,
	PTWHO_HOOK_TASK_PRIORITY_SET,
	PTWHO_HOOK_TASK_DEADLINE_SET,
	PTWHO_HOOKS
};

enum ptwho_task_source {
	PTWHO_SOURCE_SCHEDULER, /* ids are tids and CPU numbers */
	PTWHO_SOURCE_MARKERS,	/* ids are the program's own */
	PTWHO_SOURCES
};

enum ptwho_task_state {
	PTWHO_TASK_SPAWNED,
	PTWHO_TASK_WAITING,
	PTWHO_TASK_RUNNING,
	PTWHO_TASK_IDLE,
	PTWHO_TASK_ENDED,
};

enum ptwho_executor_state {
	PTWHO_EXECUTOR_IDLE,
	PTWHO_EXECUTOR_SCHEDULING,
	PTWHO_EXECUTOR_POLLING,
};

#define PTWHO_NO_PRIORITY INT32_MIN

struct ptwho_executor {
	uint64_t serial; /* ids are reused, and differ only within a program; serials are unique */
	uint32_t id;
	uint8_t source;
	uint8_t state;
	const struct ptwho_thread_context *context;
};

struct ptwho_task {
	uint64_t serial;
	uint32_t id;
	uint8_t source;
	uint8_t state;
	int32_t priority;  /* or PTWHO_NO_PRIORITY */
	uint64_t deadline; /* on the events' clock, or 0 */
	char name[PTWHO_TASK_NAME_BYTES];
	const struct ptwho_thread_context *context; /* the thread, or the program */
};

/*
 * The states are those after the event. The struct and all it points to are valid only in the hook.
 */
struct ptwho_task_event {
	uint32_t hook;
	uint32_t flags; /* PTWHO_TASK_INFERRED and the others of record.h */
	uint32_t cpu;	/* or PTWHO_NO_CPU */
	uint64_t time;	/* never less than at the hook before */
	/*
	 * At task_exec_begin, how long the task waited; at task_exec_end, how long it ran; at
	 * task_end, how long it had waited without running. Otherwise, or after a loss,
	 * PTWHO_UNKNOWN.
	 */
	uint64_t duration;
	const struct ptwho_executor *executor; /* in the first three hooks, and during a run */
	const struct ptwho_task *task;	       /* NULL in the first three hooks */
};

/* Any result but 0 ends ptwho_reader_run(), which returns it unchanged. */
typedef int ptwho_task_hook(void *user, const struct ptwho_task_event *event);

/* Each hook is optional. */
struct ptwho_task_hooks {
	size_t size;
	void *user;
	ptwho_task_hook *otherwise; /* stands in for those that are NULL */

	ptwho_task_hook *poll_start;	/* the executor turns to its queue */
	ptwho_task_hook *executor_idle; /* its queue is drained */
	ptwho_task_hook *idle;		/* its core is about to sleep */

	ptwho_task_hook *task_new;
	ptwho_task_hook *task_end;	   /* the last task_exec_end may follow it */
	ptwho_task_hook *task_ready_begin; /* during a run, it leaves the task waiting afterwards */
	ptwho_task_hook *task_exec_begin;
	ptwho_task_hook *task_exec_end;
	ptwho_task_hook *task_name_set;
	ptwho_task_hook *task_priority_set;
	ptwho_task_hook *task_deadline_set;
};

/*
 * Call it before ptwho_reader_run(). The reader's selection by pid, name, VM, CPU and time applies;
 * its providers and level do not.
 */
int ptwho_reader_on_tasks(struct ptwho_reader *reader, const struct ptwho_task_hooks *hooks);

/* Such as "task_new"; NULL if there is no such hook. */
const char *ptwho_hook_name(unsigned int hook);

#ifdef __cplusplus
}
#endif

#endif /* PTWHO_TASK_H */
