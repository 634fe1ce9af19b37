/* SPDX-License-Identifier: MIT */
/* The selftest's workload: processes, and a guest, whose doings are known without the trace. */
#ifndef CLI_CHECK_SELFTEST_WORKLOAD_H
#define CLI_CHECK_SELFTEST_WORKLOAD_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include <ptwho/record.h>

#define SELFTEST_WORKERS 4
#define SELFTEST_BRIEFS	 20

/* The guest alternates between two address spaces, and works three times as long in the first. */
#define GUEST_FIRST_CR3	  0x2000
#define GUEST_SECOND_CR3  0x3000
#define GUEST_ROUNDS	  50
#define GUEST_FIRST_SHARE 0.75

struct selftest_process {
	pid_t pid;
	char name[PTWHO_COMM_BYTES];
	int cpu;
	uint64_t cpu_ns; /* by the scheduler's account */
};

/* The workload fills this in, in memory that it shares with the tracing process. */
struct selftest_truth {
	bool with_guest; /* the one thing that the tracing process sets */
	struct selftest_process workers[SELFTEST_WORKERS]; /* in pairs that share a CPU */
	struct selftest_process briefs[SELFTEST_BRIEFS];   /* they end at once */
	struct selftest_process vmm;
	int guest_error; /* a negative errno if the guest did not run to its end */
};

/* Runs it all, in children of the caller. Returns 0 or a negative errno. */
int selftest_run_workload(struct selftest_truth *truth);

/* Runs the guest in this thread. Returns 0 or a negative errno. */
int selftest_run_guest(void);

#endif /* CLI_CHECK_SELFTEST_WORKLOAD_H */
