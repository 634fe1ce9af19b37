// SPDX-License-Identifier: MIT
#include "export/perfetto_tasks.h"

/* Track ids sort a group: missed deadlines come first, then executors, then tasks from here on. */
#define FIRST_TASK_TRACK (1ull << 24)

static uint64_t group_of(struct perfetto *writer, const struct ptwho_task *task)
{
	const struct identity *who = task_identity(task);
	char name[3 * LABEL_BYTES];

	if (task->source == PTWHO_SOURCE_SCHEDULER)
		return perfetto_group(writer, 0, "Threads", 0);
	snprintf(name, sizeof(name), "Tasks of %s%s%s", label_process(who).text,
		 who->where == WHERE_GUEST ? " in " : "",
		 who->where == WHERE_GUEST ? label_vm(who).text : "");
	return perfetto_group(writer, 0, name, who->vm_id);
}

static struct label label_task(const struct ptwho_task *task)
{
	const char *kind = task->source == PTWHO_SOURCE_SCHEDULER ? "tid" : "task";
	struct label out;

	if (*task->name)
		snprintf(out.text, LABEL_BYTES, "%.*s (%s %u)", PTWHO_TASK_NAME_BYTES, task->name,
			 kind, task->id);
	else
		snprintf(out.text, LABEL_BYTES, "%s %u", kind, task->id);
	return out;
}

/*
 * Draws a task's run on its executor's track. Only for tasks from markers: the scheduler's
 * executors are the CPUs, which have tracks already.
 */
static int draw_poll(struct perfetto *writer, uint64_t group, const struct ptwho_task_event *event)
{
	char name[32];

	snprintf(name, sizeof(name), "executor %u", event->executor->id);
	return perfetto_slice(writer,
			      perfetto_track(writer, group, name, event->executor->serial + 1),
			      event->time - event->duration, event->time,
			      &(struct perfetto_slice){ "poll", label_task(event->task).text });
}

static int draw_state(struct perfetto *writer, const struct ptwho_task_event *event)
{
	const struct ptwho_task *task = event->task;
	bool ran = event->hook == PTWHO_HOOK_TASK_EXEC_END;
	bool from_markers = task->source == PTWHO_SOURCE_MARKERS;
	uint64_t group = group_of(writer, task);
	struct perfetto_slice slice = {
		from_markers ? "task" : "thread",
		ran ? "running" : "waiting",
		{ { "cpu", ARG_ID, (int32_t)event->cpu },
		  { "estimated", ARG_FLAG, !!(event->flags & PTWHO_TASK_ESTIMATED) } },
	};
	int err = perfetto_slice(writer,
				 perfetto_track(writer, group, label_task(task).text,
						FIRST_TASK_TRACK + task->serial),
				 event->time - event->duration, event->time, &slice);

	return !err && ran && from_markers && event->executor ? draw_poll(writer, group, event) :
								err;
}

static int draw_miss(struct perfetto *writer, const struct ptwho_task_event *event)
{
	uint64_t group = group_of(writer, event->task);

	return perfetto_slice(writer, perfetto_track(writer, group, "missed deadlines", 0),
			      event->time, event->time,
			      &(struct perfetto_slice){ "miss", label_task(event->task).text });
}

/* A state is drawn when it ends, and only if its length is known. So no slice spans a loss. */
static int on_task_event(void *writer, const struct ptwho_task_event *event)
{
	int err = 0;

	if (!event->task)
		return 0;
	if (event->duration && event->duration != PTWHO_UNKNOWN)
		err = draw_state(writer, event);
	return !err && event->flags & PTWHO_TASK_LATE ? draw_miss(writer, event) : err;
}

struct ptwho_task_hooks perfetto_task_hooks(struct perfetto *writer)
{
	return (struct ptwho_task_hooks){ sizeof(struct ptwho_task_hooks), writer, on_task_event };
}
