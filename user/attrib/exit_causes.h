/* SPDX-License-Identifier: MIT */
/* Tells who ran in the guest when a vCPU left it. It remembers each CPU's last guest span. */
#ifndef ATTRIB_EXIT_CAUSES_H
#define ATTRIB_EXIT_CAUSES_H

#include "attrib/analysis.h"

struct exit_causes {
	struct listener listener;
	struct analysis *analysis;
	struct last_guest *last_guests[PTWHO_MAX_CPUS];
};

/* Adds itself to @analysis. */
void exit_causes_init(struct exit_causes *causes, struct analysis *analysis);
void exit_causes_done(struct exit_causes *causes);

/*
 * Call it where analysis_running() may be called, at the record of an exit whose entry was at
 * @entered. Returns an identity that is only lent, or NULL if the trace does not say.
 */
const struct identity *exit_cause(struct exit_causes *causes, uint32_t cpu, uint64_t vm_id,
				  int32_t vcpu, uint64_t entered);

static inline bool is_in_vcpu(const struct identity *who, uint64_t vm_id, int32_t vcpu)
{
	return who->where == WHERE_GUEST && who->vm_id == vm_id && who->vcpu == vcpu;
}

#endif /* ATTRIB_EXIT_CAUSES_H */
