// SPDX-License-Identifier: MIT
#include "cli/check/selftest_workload.h"

#include <errno.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cli/check/selftest_crew.h"
#include "cli/check/selftest_guest.h"
#include "util/host.h"
#include "util/util.h"

#define COMPUTE_LOOPS 100
#define WORK_UNIT_NS  (20 * NSEC_PER_MSEC)
#define TURN_NS	      (200 * NSEC_PER_USEC)
/* On a busy CPU each yield may cost a whole time slice, so the workers settle for less work. */
#define MAX_WORK_NS NSEC_PER_SEC
#define NAPS	    8
#define NAP_US	    3000 /* long enough for the deepest sleep states */

/*
 * Each multiplication waits for the last, so the speed hardly depends on the core's other thread.
 * There are few branches, because Broadwell cannot help tracing them.
 */
void workload_compute(void)
{
	unsigned int value = 3;

	for (int i = 0; i < COMPUTE_LOOPS; i++)
		__asm__ volatile(".rept 64; imul %0, %0; .endr" : "+r"(value) : : "cc");
}

static uint64_t own_cpu_time(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * NSEC_PER_SEC + used.tv_nsec;
}

static void take_turn(void)
{
	uint64_t end = host_now() + TURN_NS;

	while (host_now() < end)
		workload_compute();
}

/* Yielding makes for many switches between the two that share a CPU. */
static void be_worker(int number)
{
	uint64_t wanted = number ? WORK_UNIT_NS : 3 * WORK_UNIT_NS;
	uint64_t deadline = host_now() + MAX_WORK_NS;

	while (own_cpu_time() < wanted && host_now() < deadline) {
		take_turn();
		sched_yield();
	}
}

/* Sleep stops the cycle counter. Two take turns at waking, so that a wake loads CR3. */
static void be_sleeper(int number)
{
	usleep(number * NAP_US / 2);
	for (int i = 0; i < NAPS; i++) {
		take_turn();
		usleep(NAP_US);
	}
}

/* The child is born on the caller's CPU. Without @work it ends at once. */
static int start(struct workload_process *process, const char *kind, int number,
		 void (*work)(int number))
{
	pid_t pid;

	snprintf(process->name, sizeof(process->name), "test-%s%d", kind, number);
	pid = crew_fork();
	if (pid < 0)
		return pid;
	if (!pid) {
		prctl(PR_SET_NAME, process->name);
		if (work)
			work(number);
		_exit(EXIT_SUCCESS);
	}
	process->pid = pid;
	return 0;
}

static uint64_t to_ns(struct timeval time)
{
	return time.tv_sec * NSEC_PER_SEC + time.tv_usec * NSEC_PER_USEC;
}

static int finish(struct workload_process *process)
{
	struct rusage usage;
	int status;

	if (wait4(process->pid, &status, 0, &usage) < 0)
		return -errno;
	process->cpu_ns = to_ns(usage.ru_utime) + to_ns(usage.ru_stime);
	return status ? -EINTR : 0;
}

static int run_together(struct workload_process *processes, int count, const char *kind,
			void (*work)(int number))
{
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		err = start(&processes[i], kind, i, work);
	for (int i = 0; i < count && !err; i++)
		err = finish(&processes[i]);
	return err;
}

/* One after another, so that they take over each other's page-table pages. */
static int run_briefs(struct workload_process *processes)
{
	int err = 0;

	for (int i = 0; i < WORKLOAD_BRIEFS && !err; i++) {
		err = start(&processes[i], "brief", i, NULL);
		if (!err)
			err = finish(&processes[i]);
	}
	return err;
}

int workload_run_processes(void *argument, unsigned int member)
{
	struct workload *workload = argument;
	unsigned int cpu = workload->host->cpus[member];
	struct workload_cpu *here = &workload->cpus[cpu];
	int err = crew_pin(0, cpu);

	if (err)
		return err;
	here->busy_from = host_now();
	err = run_together(here->processes, WORKLOAD_WORKERS, "worker", be_worker);
	here->busy_until = host_now();
	if (err)
		return err;
	err = run_together(here->processes + WORKLOAD_WORKERS, WORKLOAD_SLEEPERS, "sleeper",
			   be_sleeper);
	if (err)
		return err;
	return run_briefs(here->processes + WORKLOAD_TIMED);
}

int workload_run_guest(void *argument, unsigned int member)
{
	struct workload *workload = argument;
	const struct selftest_host *host = workload->host;
	struct test_guest guest = {};

	if (!host->with_guest)
		return 0;
	workload->vmm = getpid();
	workload->guest_error = test_guest_create(&guest);
	workload->guest_has_pcids = guest.has_pcids;
	for (unsigned int i = 0; i < host->cpu_count && !workload->guest_error; i++) {
		int err = crew_pin(0, host->cpus[i]);

		if (err)
			return err;
		workload->guest_error = test_guest_alternate(&guest);
	}
	return 0;
}
