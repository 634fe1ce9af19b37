/* SPDX-License-Identifier: MIT */
/*
 * Draws when each task waited and ran. A task is a thread of the scheduler, or one that a program
 * reports with PTWRITE markers.
 */
#ifndef EXPORT_PERFETTO_TASKS_H
#define EXPORT_PERFETTO_TASKS_H

#include "export/perfetto.h"
#include "task/lifecycle.h"

/* For lifecycle_new(). The hooks return 0 or -ENOMEM. */
struct ptwho_task_hooks perfetto_task_hooks(struct perfetto *writer);

#endif /* EXPORT_PERFETTO_TASKS_H */
