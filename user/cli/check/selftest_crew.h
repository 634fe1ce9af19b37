/* SPDX-License-Identifier: MIT */
/*
 * A crew is a set of child processes that do a job for the selftest. All that is pinned to a CPU
 * runs in one, so that the command can give up on a CPU that a real-time task never leaves.
 */
#ifndef CLI_CHECK_SELFTEST_CREW_H
#define CLI_CHECK_SELFTEST_CREW_H

#include <sched.h>
#include <sys/types.h>

#include "cli/check/selftest.h"

struct affinity {
	cpu_set_t set[PTWHO_MAX_CPUS / CPU_SETSIZE];
};

struct crew {
	/* These four are the caller's to set. The job returns 0 or a negative errno. */
	const struct selftest_host *host;
	unsigned int size;
	int (*job)(void *argument, unsigned int member);
	void *argument;

	pid_t *pids; /* 0 for a member that has ended */
	int gate;    /* a semaphore; each member takes one from it before it starts */
	unsigned int stuck_cpu;
};

/* Forks the members, which wait for crew_run(). Call crew_done() after a failure too. */
int crew_start(struct crew *crew);
/*
 * Lets them work, and calls @meanwhile, unless it is NULL, about every LIVE_PERIOD_MS. Returns 0,
 * the first error of either, or -ETIME if they take too long.
 */
int crew_run(struct crew *crew, int (*meanwhile)(void *argument), void *argument);
/* Kills those that are left. Accepts a crew that was never started. */
void crew_done(struct crew *crew);

/* Adds a failed line for an error of crew_start() or crew_run(). */
void crew_report(const struct crew *crew, int err, struct checklist *list, const char *name);
/* Does all of the above for a crew of one. False if it had to add the failed line. */
bool crew_run_alone(struct crew *crew, struct checklist *list, const char *name);

/* As fork(), but it returns a negative errno, and the child dies with its parent. */
pid_t crew_fork(void);
/* Keeps a process, or with 0 the caller, on one CPU. Returns 0 or a negative errno. */
int crew_pin(pid_t pid, unsigned int cpu);

/* Zeroed memory that later children share, for their results. */
void *crew_share(size_t size);
void crew_unshare(void *memory, size_t size);

#endif /* CLI_CHECK_SELFTEST_CREW_H */
