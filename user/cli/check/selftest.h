/* SPDX-License-Identifier: MIT */
/* The parts of `ptwho check --selftest`. Each runs traces of its own, and adds its lines. */
#ifndef CLI_CHECK_SELFTEST_H
#define CLI_CHECK_SELFTEST_H

#include <ptwho/record.h>

#include "cli/check/check.h"

struct selftest_host {
	unsigned int cpu_limit; /* every CPU's number is below this */
	/* The CPUs that this process may run on. A cpuset can leave out some that are traced. */
	unsigned int cpu_count;
	unsigned int cpus[PTWHO_MAX_CPUS];
	bool with_guest; /* KVM is loaded, and every CPU can trace under VMX */
};

/* trace, coverage, names, time, guest, guest-time and skew. False if it did not run to its end. */
bool selftest_attribution(struct checklist *list, const struct selftest_host *host);
void selftest_ring(struct checklist *list, const struct selftest_host *host);
void selftest_overhead(struct checklist *list, const struct selftest_host *host);

#endif /* CLI_CHECK_SELFTEST_H */
