// SPDX-License-Identifier: MIT
#include "cli/check/selftest_workload.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "util/util.h"

#define WORK_UNIT_NS   (20 * NSEC_PER_MSEC)
#define LOOPS_PER_TURN 20000

static uint64_t own_cpu_time(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * NSEC_PER_SEC + used.tv_nsec;
}

/* Yielding makes for many switches between the two that share a CPU. */
static void work(uint64_t ns)
{
	while (own_cpu_time() < ns) {
		for (volatile int i = 0; i < LOOPS_PER_TURN; i++)
			;
		sched_yield();
	}
}

static int pin(int cpu)
{
	cpu_set_t set[PTWHO_MAX_CPUS / CPU_SETSIZE] = {};

	CPU_SET_S(cpu, sizeof(set), set);
	return sched_setaffinity(0, sizeof(set), set) ? -errno : 0;
}

/* Returns as fork() does, but with a negative errno. The child is born on its CPU. */
static pid_t start(struct selftest_process *process, const char *kind, int number, int cpu)
{
	int err = pin(cpu);
	pid_t pid;

	if (err)
		return err;
	snprintf(process->name, sizeof(process->name), "test-%s%d", kind, number);
	process->cpu = cpu;
	pid = fork();
	if (pid < 0)
		return -errno;
	if (pid)
		process->pid = pid;
	else
		prctl(PR_SET_NAME, process->name);
	return pid;
}

static uint64_t to_ns(struct timeval time)
{
	return time.tv_sec * NSEC_PER_SEC + time.tv_usec * NSEC_PER_USEC;
}

static int finish(struct selftest_process *process)
{
	struct rusage usage;
	int status;

	if (wait4(process->pid, &status, 0, &usage) < 0)
		return -errno;
	process->cpu_ns = to_ns(usage.ru_utime) + to_ns(usage.ru_stime);
	return status ? -EINTR : 0;
}

static int run_workers(struct selftest_truth *truth, const int cpus[2])
{
	int err = 0;

	for (int i = 0; i < SELFTEST_WORKERS; i++) {
		pid_t pid = start(&truth->workers[i], "worker", i, cpus[i / 2]);

		if (pid < 0)
			return pid;
		if (!pid) {
			work(i % 2 ? WORK_UNIT_NS : 3 * WORK_UNIT_NS);
			_exit(EXIT_SUCCESS);
		}
	}
	for (int i = 0; i < SELFTEST_WORKERS && !err; i++)
		err = finish(&truth->workers[i]);
	return err;
}

/* One after another, so that they take over each other's page-table pages. */
static int run_briefs(struct selftest_truth *truth, int cpu)
{
	int err = 0;

	for (int i = 0; i < SELFTEST_BRIEFS && !err; i++) {
		pid_t pid = start(&truth->briefs[i], "brief", i, cpu);

		if (!pid)
			_exit(EXIT_SUCCESS);
		err = pid < 0 ? pid : finish(&truth->briefs[i]);
	}
	return err;
}

static int run_vmm(struct selftest_truth *truth, int cpu)
{
	pid_t pid = start(&truth->vmm, "vmm", 0, cpu);

	if (!pid) {
		truth->guest_error = selftest_run_guest();
		_exit(EXIT_SUCCESS);
	}
	return pid < 0 ? pid : finish(&truth->vmm);
}

/* On a hybrid CPU the first and the last are cores of different kinds. */
static int find_first_and_last_cpu(int cpus[2])
{
	cpu_set_t set[PTWHO_MAX_CPUS / CPU_SETSIZE];

	if (sched_getaffinity(0, sizeof(set), set))
		return -errno;
	for (int cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++) {
		if (!CPU_ISSET_S(cpu, sizeof(set), set))
			continue;
		if (cpus[0] < 0)
			cpus[0] = cpu;
		cpus[1] = cpu;
	}
	return 0;
}

int selftest_run_workload(struct selftest_truth *truth)
{
	int cpus[2] = { -1, -1 };
	int err = find_first_and_last_cpu(cpus);

	if (!err)
		err = run_workers(truth, cpus);
	if (!err)
		err = run_briefs(truth, cpus[0]);
	if (!err && truth->with_guest)
		err = run_vmm(truth, cpus[1]);
	return err;
}
