// SPDX-License-Identifier: MIT
#include "attrib/selector.h"
#include "util/util.h"

static bool is_selected(struct selector *selector, const struct identity *who)
{
	uint64_t *verdict = &selector->verdicts[who->serial % REMEMBERED_VERDICTS];

	if (*verdict / 2 != who->serial)
		*verdict = 2 * who->serial +
			   ((who->where == WHERE_UNKNOWN && selector->keeps_unknown) ||
			    selection_has_identity(selector->selection, who));
	return *verdict & 1;
}

static int pass_span(struct listener *listener, const struct span *span)
{
	struct selector *selector = container_of(listener, struct selector, listener);
	struct span part = *span;

	if (!is_selected(selector, span->who) || !selection_clip_span(selector->selection, &part))
		return 0;
	return selector->target->span(selector->target, &part);
}

static int pass_record(struct listener *listener, const struct ptwho_record *record,
		       const void *payload)
{
	struct listener *target = container_of(listener, struct selector, listener)->target;

	return target->record(target, record, payload);
}

static int pass_step(struct listener *listener, uint32_t cpu, const struct step *step)
{
	struct listener *target = container_of(listener, struct selector, listener)->target;

	return target->step(target, cpu, step);
}

struct listener *selector_init(struct selector *selector, const struct selection *selection,
			       struct listener *target)
{
	*selector = (struct selector){
		.listener.span = target->span ? pass_span : NULL,
		.listener.record = target->record ? pass_record : NULL,
		.listener.step = target->step ? pass_step : NULL,
		.target = target,
		.selection = selection,
	};
	return selection_is_all(selection) ? target : &selector->listener;
}
