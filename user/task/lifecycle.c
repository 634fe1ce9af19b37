// SPDX-License-Identifier: MIT
#include "task/lifecycle.h"

#include <errno.h>
#include <stdlib.h>

#include "packet/scan.h"
#include "task/markers.h"
#include "task/scheduler.h"
#include "util/util.h"

enum phase {
	BEFORE_SELECTION,
	IN_SELECTION,
	AFTER_SELECTION,
};

struct lifecycle {
	struct listener listener;
	struct analysis *analysis;
	struct tracker tracker;
	struct scheduler scheduler;
	struct markers markers;
	unsigned int sources;
	unsigned int sideband_gaps;
	enum phase phase;
};

static void review(struct lifecycle *lifecycle)
{
	scheduler_set_open(&lifecycle->scheduler,
			   lifecycle->phase == IN_SELECTION && !lifecycle->sideband_gaps);
}

static void end_all(struct lifecycle *lifecycle)
{
	lifecycle->phase = AFTER_SELECTION;
	scheduler_done(&lifecycle->scheduler);
	markers_done(&lifecycle->markers);
}

/*
 * Moves the tracker to the time of the next record or step, and begins or ends tracking if that
 * passes an edge of the selection. Returns false once the selection has ended.
 */
static bool advance(struct lifecycle *lifecycle, uint64_t time, uint32_t cpu, uint32_t flags)
{
	struct tracker *tracker = &lifecycle->tracker;
	const struct selection *selection = tracker->selection;

	if (lifecycle->phase == BEFORE_SELECTION &&
	    (!selection->from.kind || (selection->resolved && time >= selection->start))) {
		tracker_move(tracker, selection->start, PTWHO_NO_CPU, 0);
		lifecycle->phase = IN_SELECTION;
		review(lifecycle);
	}
	if (lifecycle->phase == IN_SELECTION && selection->resolved && time >= selection->end) {
		tracker_move(tracker, selection->end - !!selection->end, PTWHO_NO_CPU, 0);
		end_all(lifecycle);
	}
	tracker_move(tracker, time, cpu, flags);
	return lifecycle->phase != AFTER_SELECTION;
}

static void end_programs(struct markers *markers, const struct ptwho_record *record,
			 const void *payload)
{
	union {
		struct ptwho_space space;
		struct ptwho_guest_space guest;
		struct ptwho_vcpu vcpu;
	} as;

	record_read(&as, sizeof(as), record, payload);
	if (record->type == PTWHO_RECORD_SPACE_END)
		markers_end_space(markers, 0, as.space.root);
	else if (record->type == PTWHO_RECORD_GUEST_SPACE_END)
		markers_end_space(markers, as.guest.vm_id, as.guest.space.root);
	else if (record->type == PTWHO_RECORD_VCPU_END && !(as.vcpu.flags & PTWHO_VCPU_NESTED))
		markers_end_vm(markers, as.vcpu.vm_id); /* vCPUs end only with their VM */
}

static int hear_record(struct listener *listener, const struct ptwho_record *record,
		       const void *payload)
{
	struct lifecycle *lifecycle = container_of(listener, struct lifecycle, listener);

	if (!advance(lifecycle, record->time, record->cpu, 0))
		return lifecycle->tracker.error;
	if (lifecycle->sources & SOURCE_BIT(PTWHO_SOURCE_SCHEDULER))
		scheduler_put(&lifecycle->scheduler, record, payload);
	if (lifecycle->markers.live && !record->version)
		end_programs(&lifecycle->markers, record, payload);
	return lifecycle->tracker.error;
}

static void take_step(struct lifecycle *lifecycle, uint32_t cpu, const struct step *step)
{
	switch (step->kind) {
	case STEP_BEGIN:
		scheduler_set_traced(&lifecycle->scheduler, cpu, true);
		markers_gap(&lifecycle->markers, cpu);
		break;
	case STEP_END:
		scheduler_set_traced(&lifecycle->scheduler, cpu, false);
		markers_cut(&lifecycle->markers, cpu);
		break;
	case STEP_LOSS:
		markers_gap(&lifecycle->markers, cpu);
		break;
	case STEP_PACKET:
		if (lifecycle->phase == IN_SELECTION &&
		    lifecycle->sources & SOURCE_BIT(PTWHO_SOURCE_MARKERS))
			markers_put(&lifecycle->markers, analysis_running(lifecycle->analysis, cpu),
				    step->value);
		break;
	default:
		break;
	}
}

static int hear_step(struct listener *listener, uint32_t cpu, const struct step *step)
{
	struct lifecycle *lifecycle = container_of(listener, struct lifecycle, listener);
	uint32_t flags = step->flags & STEP_ESTIMATED ? PTWHO_TASK_ESTIMATED : 0;

	if (advance(lifecycle, step->time, cpu, flags) &&
	    (step->kind != STEP_PACKET || step->detail == TOKEN_PTW) &&
	    selection_has_cpu(lifecycle->tracker.selection, cpu))
		take_step(lifecycle, cpu, step);
	return lifecycle->tracker.error;
}

static int hear_sideband_gap(struct listener *listener, uint64_t time, bool begins)
{
	struct lifecycle *lifecycle = container_of(listener, struct lifecycle, listener);

	if (advance(lifecycle, time, PTWHO_NO_CPU, 0)) {
		lifecycle->sideband_gaps += begins ? 1 : -1;
		if (!begins)
			scheduler_forget_running(&lifecycle->scheduler);
		review(lifecycle);
	}
	return lifecycle->tracker.error;
}

/* The time until the next recording is unknown, so all tasks end here and begin anew there. */
static int hear_end(struct listener *listener)
{
	struct lifecycle *lifecycle = container_of(listener, struct lifecycle, listener);
	enum phase phase = lifecycle->phase;
	int err = lifecycle_finish(lifecycle);

	lifecycle->phase = phase;
	return err;
}

ptwho_task_hook *task_hook_for(const struct ptwho_task_hooks *hooks, enum ptwho_hook hook)
{
	ptwho_task_hook *const list[PTWHO_HOOKS] = {
		hooks->poll_start,	  hooks->executor_idle,	    hooks->idle,
		hooks->task_new,	  hooks->task_end,	    hooks->task_ready_begin,
		hooks->task_exec_begin,	  hooks->task_exec_end,	    hooks->task_name_set,
		hooks->task_priority_set, hooks->task_deadline_set,
	};

	return list[hook] ?: hooks->otherwise;
}

int lifecycle_new(struct analysis *analysis, const struct selection *selection,
		  unsigned int sources, const struct ptwho_task_hooks *hooks,
		  struct lifecycle **ret)
{
	static const struct selection everything;
	struct lifecycle *lifecycle = calloc(1, sizeof(*lifecycle));

	if (!lifecycle)
		return -ENOMEM;
	lifecycle->analysis = analysis;
	lifecycle->sources = sources;
	lifecycle->tracker.selection = selection ?: &everything;
	for (unsigned int hook = 0; hook < PTWHO_HOOKS; hook++)
		lifecycle->tracker.hooks[hook] = task_hook_for(hooks, hook);
	lifecycle->tracker.user = hooks->user;
	scheduler_init(&lifecycle->scheduler, &lifecycle->tracker, analysis);
	markers_init(&lifecycle->markers, &lifecycle->tracker, analysis_host(analysis));

	lifecycle->listener = (struct listener){ .record = hear_record,
						 .step = hear_step,
						 .sideband_gap = hear_sideband_gap,
						 .end = hear_end };
	analysis_listen(analysis, &lifecycle->listener);
	*ret = lifecycle;
	return 0;
}

void lifecycle_follow_everyone(struct lifecycle *lifecycle)
{
	lifecycle->tracker.tells_of_everyone = true;
}

int lifecycle_finish(struct lifecycle *lifecycle)
{
	tracker_move(&lifecycle->tracker, 0, PTWHO_NO_CPU, 0);
	end_all(lifecycle);
	return lifecycle->tracker.error;
}

void lifecycle_free(struct lifecycle *lifecycle)
{
	if (!lifecycle)
		return;
	lifecycle->tracker.error = -ECANCELED;
	end_all(lifecycle);
	free(lifecycle);
}

uint64_t lifecycle_dropped(const struct lifecycle *lifecycle)
{
	return lifecycle->markers.dropped;
}

const struct identity *task_identity(const struct ptwho_task *task)
{
	return &container_of(task, struct task, public)->who;
}

const struct identity *executor_identity(const struct ptwho_executor *executor)
{
	return &container_of(executor, struct executor, public)->who;
}

bool task_has_matched(const struct ptwho_task *task)
{
	return container_of(task, struct task, public)->has_matched;
}

uint64_t task_run_delay(const struct ptwho_task_event *event)
{
	const struct task *task = container_of(event->task, struct task, public);
	int64_t delay = (int64_t)event->duration + task->correction;

	if (event->hook != PTWHO_HOOK_TASK_EXEC_BEGIN)
		return event->duration;
	return delay > 0 ? delay : 0;
}
