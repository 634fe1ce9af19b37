/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PTWHO_CLAIM_H
#define PTWHO_CLAIM_H

#include "portable.h"

struct perf_event;

struct claim_terms {
	enum ptwho_reason obstacle; /* why the host does not let us have PT, if it does not */
	u32 pmu_type;		    /* of perf's intel_pt */
};

/* Reads the caller's /sys, which could be any file system and block for ever: hold no lock. */
struct claim_terms claim_find_terms(void);
/* Keeps perf off the PT of @cpu. The claim is void once the CPU has been offline. */
int claim_take(unsigned int cpu, u32 pmu_type, struct perf_event **claim,
	       struct ptwho_refusal *refusal);
/* Does nothing if *@claim is NULL, as it is afterwards. */
void claim_drop(struct perf_event **claim);

#endif /* PTWHO_CLAIM_H */
