/* SPDX-License-Identifier: MIT */
/* Holds who the trace says ran against the workload: coverage, names, time, guest, guest-time. */
#ifndef CLI_CHECK_SELFTEST_OWNERS_H
#define CLI_CHECK_SELFTEST_OWNERS_H

#include "attrib/analysis.h"
#include "cli/check/selftest_workload.h"
#include "util/map.h"

struct owners_test {
	struct listener listener;
	const struct workload *workload;
	struct map sightings;	 /* by pid */
	struct owners_cpu *cpus; /* by number */
	uint64_t spans;
};

void owners_test_init(struct owners_test *test, const struct workload *workload);
void owners_test_done(struct owners_test *test);

/* @streams is by CPU number, and all zeros for a CPU that was not traced. */
void owners_test_judge(const struct owners_test *test, const struct ptwho_stream_info *streams,
		       struct checklist *list);

#endif /* CLI_CHECK_SELFTEST_OWNERS_H */
