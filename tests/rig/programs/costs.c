// SPDX-License-Identifier: MIT
/*
 * Times an undisturbed loop, context switches and VM exits, for `make bench` to compare with and
 * without a tracer. In the rig, the TSC counts instructions. Pin it to one CPU.
 */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

#include "workload.h"

#define WINDOW_TICKS 8000000ull /* 40 ms: whole periods of both our timer and the kernel's */
#define WINDOWS	     7
#define ROUND_TRIPS  1000

/* Interrupts show as fewer loops in a given time. In the best window nothing else ran. */
static unsigned long long loops(void)
{
	unsigned long long most = 0;

	for (int window = 0; window < WINDOWS; window++) {
		unsigned long long end = __rdtsc() + WINDOW_TICKS, count = 0;

		while (__rdtsc() < end)
			count++;
		most = count > most ? count : most;
	}
	return most;
}

static unsigned long long one_switch(void)
{
	unsigned long long start = 0;
	int there[2], back[2];
	char token = 0;
	pid_t child;

	checked(pipe(there) || pipe(back) ? -1 : 0, "pipe");
	child = checked(fork(), "fork");
	for (int trip = -1; trip < ROUND_TRIPS; trip++) {
		start = trip ? start : __rdtsc();
		if (child)
			checked(write(there[1], &token, 1), "write");
		checked(read(child ? back[0] : there[0], &token, 1), "read");
		if (!child)
			checked(write(back[1], &token, 1), "write");
	}
	if (!child)
		_exit(0);
	start = __rdtsc() - start;
	wait(NULL);
	return start / (2 * ROUND_TRIPS);
}

/* In ns of CPU time: making and ending a VM sleeps for as long as RCU likes. */
static long long run_guest(char *exits)
{
	struct rusage used;

	if (!checked(fork(), "fork")) {
		close(STDOUT_FILENO);
		execlp("vmm", "vmm", "--rounds", "1", "--cpuid", exits, NULL);
		_exit(1);
	}
	checked(wait3(NULL, 0, &used), "wait");
	timeradd(&used.ru_utime, &used.ru_stime, &used.ru_utime);
	return used.ru_utime.tv_sec * 1000000000LL + used.ru_utime.tv_usec * 1000LL;
}

int main(void)
{
	long long few;

	printf("cost loops=%llu", loops());
	printf(" switch=%llu", one_switch());
	fflush(stdout);
	run_guest("1");
	few = run_guest("1");
	printf(" exit_ns=%lld\n", (run_guest("50001") - few) / 50000);
	return 0;
}
