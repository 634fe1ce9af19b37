/* SPDX-License-Identifier: MIT */
/* Calls the hooks of ptwho/task.h for scheduler records and markers, as an analysis listener. */
#ifndef TASK_LIFECYCLE_H
#define TASK_LIFECYCLE_H

#include <ptwho/task.h>

#include "attrib/analysis.h"

#define SOURCE_BIT(source) (1u << (source))
#define ALL_SOURCES	   (SOURCE_BIT(PTWHO_SOURCES) - 1)

struct lifecycle;

/*
 * Adds itself to @analysis, which then returns the hooks' errors. Tasks begin and end at the edges
 * of the selected time, as they do at a capture's. @selection must outlive the lifecycle, and may
 * be NULL for everything.
 */
int lifecycle_new(struct analysis *analysis, const struct selection *selection,
		  unsigned int sources, const struct ptwho_task_hooks *hooks,
		  struct lifecycle **ret);

/* Calls the hooks for all tasks, whichever VMs and processes the selection names. */
void lifecycle_follow_everyone(struct lifecycle *lifecycle);

/* After analysis_finish(): ends every run and every task. Returns 0 or a hook's error. */
int lifecycle_finish(struct lifecycle *lifecycle);

/* Calls no hook. Accepts NULL. */
void lifecycle_free(struct lifecycle *lifecycle);

/* How many markers could not be assigned to a task. */
uint64_t lifecycle_dropped(const struct lifecycle *lifecycle);

/*
 * For use in hooks: the full identity of the task's thread. For a task from markers, that of the
 * program when it first marked the task.
 */
const struct identity *task_identity(const struct ptwho_task *task);
const struct identity *executor_identity(const struct ptwho_executor *executor);
/* Whether the selection has named the task at any time so far. */
bool task_has_matched(const struct ptwho_task *task);

/* For a hook that ends a wait: the wait as the kernel's run delay counts it, where that is known.
 */
uint64_t task_run_delay(const struct ptwho_task_event *event);

/* The function that is called for @hook, or NULL. */
ptwho_task_hook *task_hook_for(const struct ptwho_task_hooks *hooks, enum ptwho_hook hook);

#endif /* TASK_LIFECYCLE_H */
