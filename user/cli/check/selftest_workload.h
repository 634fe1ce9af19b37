/* SPDX-License-Identifier: MIT */
/* The selftest's workload: processes, and a guest, whose doings are known without the trace. */
#ifndef CLI_CHECK_SELFTEST_WORKLOAD_H
#define CLI_CHECK_SELFTEST_WORKLOAD_H

#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#include "cli/check/selftest.h"

/* Each CPU runs these in turn. The workers and the sleepers live long enough to be timed. */
#define WORKLOAD_WORKERS   2
#define WORKLOAD_SLEEPERS  2
#define WORKLOAD_BRIEFS	   8
#define WORKLOAD_TIMED	   (WORKLOAD_WORKERS + WORKLOAD_SLEEPERS)
#define WORKLOAD_PROCESSES (WORKLOAD_TIMED + WORKLOAD_BRIEFS)

/* What is atomic is read while the workload runs. It is 0 until it is known. */
struct workload_process {
	_Atomic pid_t pid;
	char name[PTWHO_COMM_BYTES];
	uint64_t cpu_ns; /* by the scheduler's account */
};

struct workload_cpu {
	struct workload_process processes[WORKLOAD_PROCESSES];
	_Atomic uint64_t busy_from, busy_until; /* when the workers ran */
};

/* The workload fills in all but .host, in memory that it shares with the tracing process. */
struct workload {
	const struct selftest_host *host;
	_Atomic pid_t vmm;
	int guest_error; /* a negative errno if the guest did not run to its end */
	bool guest_has_pcids;
	struct workload_cpu cpus[]; /* by number */
};

/* Jobs for a crew, with a struct workload as their argument. */
int workload_run_processes(void *workload, unsigned int member); /* a member for each CPU */
int workload_run_guest(void *workload, unsigned int member);	 /* one, which visits them all */

/* Some microseconds of arithmetic, with no system call. */
void workload_compute(void);

#endif /* CLI_CHECK_SELFTEST_WORKLOAD_H */
