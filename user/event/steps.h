/* SPDX-License-Identifier: MIT */
/* The events of the pt provider, from one CPU's steps. */
#ifndef EVENT_STEPS_H
#define EVENT_STEPS_H

#include <stdbool.h>

#include <ptwho/record.h>

#include "clock/step.h"

/* Start from zeros. */
struct step_state {
	uint64_t cr3, vmcs;
	bool has_cr3, in_guest;
	uint32_t khz;
};

union step_payload {
	struct ptwho_root root;
	struct ptwho_gap gap;
	struct ptwho_ptwrite ptwrite;
	struct ptwho_power power;
	struct ptwho_frequency frequency;
};

/* Returns whether the step is an event, and then sets the record's type and size. */
bool step_to_record(struct step_state *state, const struct ptwho_host *host,
		    const struct step *step, struct ptwho_record *record,
		    union step_payload *payload);

#endif /* EVENT_STEPS_H */
