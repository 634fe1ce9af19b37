/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PTWHO_CLAIM_H
#define PTWHO_CLAIM_H

#include "portable.h"

struct perf_event;

/* Checks that the host lets us have PT, and finds the number of perf's intel_pt PMU. */
int claim_prepare(u32 *pmu_type, struct ptwho_refusal *refusal);
/* Keeps perf off the PT of @cpu. The claim is void once the CPU has been offline. */
int claim_take(unsigned int cpu, u32 pmu_type, struct perf_event **claim,
	       struct ptwho_refusal *refusal);
/* Does nothing if *@claim is NULL, as it is afterwards. */
void claim_drop(struct perf_event **claim);

#endif /* PTWHO_CLAIM_H */
