/* SPDX-License-Identifier: MIT */
/* Draws when each task waited and ran: the scheduler's threads, and programs' marked tasks. */
#ifndef EXPORT_PERFETTO_TASKS_H
#define EXPORT_PERFETTO_TASKS_H

#include "export/perfetto.h"
#include "task/lifecycle.h"

/* For lifecycle_new(). The hooks return 0 or -ENOMEM. */
struct ptwho_task_hooks perfetto_task_hooks(struct perfetto *writer);

#endif /* EXPORT_PERFETTO_TASKS_H */
