/* SPDX-License-Identifier: MIT */
/* Draws when each task waited and ran: the scheduler's threads, and programs' marked tasks. */
#ifndef SINK_PERFETTO_TASKS_H
#define SINK_PERFETTO_TASKS_H

#include "event/lifecycle.h"
#include "sink/perfetto.h"

/* For lifecycle_new(). The hooks return 0 or -ENOMEM. */
struct ptwho_task_hooks perfetto_task_hooks(struct perfetto *writer);

#endif /* SINK_PERFETTO_TASKS_H */
