// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "packet/scan.h"
#include "record/names.h"
#include "service/detector.h"
#include "stats/label.h"
#include "task/markers.h"
#include "util/text.h"
#include "util/util.h"

_Static_assert(MAX_TRIGGER_VMS <= MAX_SELECTED, "they are matched as a selection");

/*
 * Offline CPUs and a trace that has just begun are no faults. What the analysis stage drops is
 * still whole in the recorder, and a snapshot would only add to the load that caused the drop.
 */
static const enum ptwho_gap_cause faults[] = {
	PTWHO_GAP_OVERFLOW,    PTWHO_GAP_RING_FULL, PTWHO_GAP_HW_ERROR, PTWHO_GAP_DISABLED,
	PTWHO_GAP_UNDECODABLE, PTWHO_GAP_DAMAGED,   PTWHO_GAP_SIDEBAND,
};

void detector_see_view(struct detector *detector, const struct view *view)
{
	struct trigger_event event = { TRIGGER_LOSS, view->sums.start, view->sums.end };
	enum ptwho_gap_cause worst = faults[0];
	const uint64_t *lost = view->sums.lost;

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		if (lost[faults[i]] > lost[worst])
			worst = faults[i];
	}
	if (!detector->config.loss || !lost[worst])
		return;
	snprintf(event.text, sizeof(event.text), "%s of CPU time was lost, with the cause %s",
		 format_duration(lost[worst]).text, gap_cause_name(worst));
	triggers_fire(detector->triggers, &event);
}

static bool wants_stall(struct stall_hook *hook, const struct identity *vcpu, uint64_t start,
			uint64_t end)
{
	struct detector *detector = container_of(hook, struct detector, hook);

	return detector->config.stall_ns && end - start >= detector->config.stall_ns &&
	       selection_has_vm(&detector->vms, vcpu) &&
	       triggers_admit(detector->triggers,
			      &(struct trigger_event){ TRIGGER_STALL, start, end });
}

static int take_stall(struct stall_hook *hook, const struct stall *stall)
{
	struct detector *detector = container_of(hook, struct detector, hook);
	struct trigger_event event = { TRIGGER_STALL, stall->start, stall->end };

	snprintf(event.text, sizeof(event.text), "%s", describe_stall(stall).text);
	triggers_fire(detector->triggers, &event);
	return 0;
}

/* A guest is not trusted, so its markers count only if the settings name its VM. */
static bool may_mark(const struct detector *detector, const struct identity *who)
{
	if (who->where != WHERE_GUEST)
		return who->where == WHERE_HOST;
	return detector->vms.count && selection_has_vm(&detector->vms, who);
}

/* Runs on the thread that attributes @cpu. */
static int hear_step(struct listener *listener, uint32_t cpu, const struct step *step)
{
	struct detector *detector = container_of(listener, struct detector, listener);
	const struct identity *who;
	struct trigger_event event;

	if (step->kind != STEP_PACKET || step->detail != TOKEN_PTW || !detector->config.marker ||
	    !marker_is_trigger(step->value))
		return 0;
	who = analysis_running(detector->analysis, cpu);
	event = (struct trigger_event){ TRIGGER_MARKER, step->time, step->time };
	if (!may_mark(detector, who) || !triggers_admit(detector->triggers, &event))
		return 0;
	snprintf(event.text, sizeof(event.text), "marker %u came from %s %s %s",
		 (uint32_t)step->value, label_process(who).text,
		 who->where == WHERE_GUEST ? "in" : "on",
		 who->where == WHERE_GUEST ? label_vm(who).text : "the host");
	triggers_fire(detector->triggers, &event);
	return 0;
}

void detector_configure(struct detector *detector, const struct trigger_config *config)
{
	detector->config = *config;
	detector->vms.count = config->vm_count;
	for (unsigned int i = 0; i < config->vm_count; i++)
		detector->vms.names[i] = detector->config.vms[i];
}

void detector_init(struct detector *detector, struct analysis *analysis, struct viewer *viewer,
		   struct triggers *triggers)
{
	*detector = (struct detector){ { .step = hear_step, .sums = true }, analysis, triggers };
	analysis_listen(analysis, &detector->listener);
	detector->hook = (struct stall_hook){ wants_stall, take_stall };
	viewer_hook_stalls(viewer, &detector->hook);
}
