// SPDX-License-Identifier: MIT
/* Processes that compete for CPU 1. It prints the kernel's own account of each one's whole life. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"
#include "workload.h"

#define JOBS	 6
#define LATE_JOB 3

static void hog(void)
{
	burn(60000);
}

static void polite(void)
{
	if (setpriority(PRIO_PROCESS, 0, 3))
		err(EXIT_FAILURE, "setpriority");
	burn(40000);
}

static void sleeper(void)
{
	for (int i = 0; i < 5; i++) {
		burn(9000);
		usleep(3000);
	}
}

/* Each job may take 4 ms of the 8 ms after its wake. One of them needs more. */
static void periodic(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		uint32_t nice, priority;
		uint64_t runtime, deadline, period;
	} attributes = { sizeof(attributes), SCHED_DEADLINE, .runtime = 4000000,
			 .deadline = 8000000, .period = 10000000 };

	if (syscall(SYS_sched_setattr, 0, &attributes, 0))
		err(EXIT_FAILURE, "sched_setattr");
	for (int job = 0; job < JOBS; job++) {
		usleep(21000);
		burn(job == LATE_JOB ? 9000 : 500);
	}
}

static pid_t start(const char *name, void (*work)(void))
{
	pid_t pid = fork();

	if (pid < 0)
		err(EXIT_FAILURE, "fork");
	if (pid)
		return pid;
	prctl(PR_SET_NAME, name);
	/* A deadline task must be free to run on any CPU. */
	if (work != periodic)
		pin(0, &(struct list){ 1, { 1 } }, 0);
	work();
	_exit(EXIT_SUCCESS);
}

static void account(pid_t pid)
{
	char path[32], line[80] = "", *rest = line;
	siginfo_t end;
	FILE *file;

	if (waitid(P_PID, pid, &end, WEXITED | WNOWAIT) || end.si_status)
		errx(EXIT_FAILURE, "process %d failed", pid);
	/* It becomes a zombie before its last switch. */
	usleep(20000);
	snprintf(path, sizeof(path), "/proc/%d/schedstat", pid);
	file = fopen(path, "r");
	if (!file || !fgets(line, sizeof(line), file))
		err(EXIT_FAILURE, "%s", path);
	fclose(file);
	printf("kernel pid=%d", pid);
	printf(" run=%s", strsep(&rest, " "));
	printf(" wait=%s", strsep(&rest, " "));
	printf(" slices=%s", rest);
	waitpid(pid, NULL, 0);
}

int main(void)
{
	pid_t rivals[] = { start("hog", hog), start("polite", polite), start("sleeper", sleeper) };

	for (size_t i = 0; i < sizeof(rivals) / sizeof(rivals[0]); i++)
		account(rivals[i]);
	fflush(stdout);
	account(start("periodic", periodic));
	return EXIT_SUCCESS;
}
