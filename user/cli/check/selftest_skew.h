/* SPDX-License-Identifier: MIT */
/*
 * The skew line. A switch between processes is dated twice: by the kernel's clock at sched_switch,
 * and by the trace at the PIP of the CR3 write that follows it. The two have to agree.
 */
#ifndef CLI_CHECK_SELFTEST_SKEW_H
#define CLI_CHECK_SELFTEST_SKEW_H

#include "attrib/analysis.h"
#include "cli/check/selftest_cycles.h"

struct skew_test {
	struct listener listener;
	const struct workload *workload;
	struct skew_cpu *cpus; /* by number */
};

void skew_test_init(struct skew_test *test, const struct workload *workload);
void skew_test_done(struct skew_test *test);

/* @streams is by CPU number. */
void skew_test_judge(const struct skew_test *test, const struct ptwho_stream_info *streams,
		     const struct cycle_meter *meter, struct checklist *list);

#endif /* CLI_CHECK_SELFTEST_SKEW_H */
