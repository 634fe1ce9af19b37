/* SPDX-License-Identifier: MIT */
/* The task hooks of ptwho/task.h, from both sources, as a listener on an analysis. */
#ifndef TASK_LIFECYCLE_H
#define TASK_LIFECYCLE_H

#include <ptwho/task.h>

#include "attrib/analysis.h"

#define SOURCE_BIT(source) (1u << (source))
#define ALL_SOURCES	   (SOURCE_BIT(PTWHO_SOURCES) - 1)

struct lifecycle;

/*
 * Adds itself to @analysis, which then returns the hooks' errors. The edges of @selection are
 * treated as a capture's. It is only lent, and may be NULL for everything.
 */
int lifecycle_new(struct analysis *analysis, const struct selection *selection,
		  unsigned int sources, const struct ptwho_task_hooks *hooks,
		  struct lifecycle **ret);

/* After analysis_finish(): ends every run and every task. Returns 0 or a hook's error. */
int lifecycle_finish(struct lifecycle *lifecycle);

/* Calls no hook. Accepts NULL. */
void lifecycle_free(struct lifecycle *lifecycle);

/* Markers that went to no task. */
uint64_t lifecycle_dropped(const struct lifecycle *lifecycle);

/* For hooks: all that is known of the thread, or of the program where it first marked the task. */
const struct identity *task_identity(const struct ptwho_task *task);
const struct identity *executor_identity(const struct ptwho_executor *executor);

/* The one that is called for @hook, or NULL. */
ptwho_task_hook *task_hook_for(const struct ptwho_task_hooks *hooks, enum ptwho_hook hook);

#endif /* TASK_LIFECYCLE_H */
