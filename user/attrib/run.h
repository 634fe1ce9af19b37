/* SPDX-License-Identifier: MIT */
/*
 * Spans in bulk. A context-mode trace is little else than changes of root, so listeners that only
 * sum get those as they stand, with a small number for each.
 */
#ifndef ATTRIB_RUN_H
#define ATTRIB_RUN_H

#include "attrib/span.h"
#include "clock/step.h"

/* A tenant is twice an index into the run's identities, plus this on the user half of a root. */
#define TENANT_USER 1

/*
 * Whole spans of one CPU, none of them unknown. Stretch i lasts from .steps[i] to .steps[i + 1].
 * Under PTI, a span has several.
 */
struct span_run {
	const struct step *steps;
	const uint16_t *tenants;
	size_t count; /* of stretches, at least 1 */
	const struct identity *identities;
	uint64_t first_serial; /* their serials count up from this one */
	uint32_t cpu;
	bool estimated; /* all of them */
};

static inline const struct identity *run_identity(const struct span_run *run, size_t stretch)
{
	return &run->identities[run->tenants[stretch] / 2];
}

/* Joins the stretches from @first on into a span, and returns the stretch after them. */
static inline size_t run_span(const struct span_run *run, size_t first, struct span *ret)
{
	const struct step *steps = run->steps;
	size_t at = first;

	*ret = (struct span){ .who = run_identity(run, first),
			      .start = steps[first].time,
			      .offset = steps[first].offset,
			      .cpu = run->cpu,
			      .estimated = run->estimated };
	for (; at < run->count && run_identity(run, at) == ret->who; at++) {
		if (run->tenants[at] & TENANT_USER)
			ret->user_time += steps[at + 1].time - steps[at].time;
	}
	ret->end = steps[at].time;
	ret->bytes = steps[at].offset - ret->offset;
	return at;
}

#endif /* ATTRIB_RUN_H */
