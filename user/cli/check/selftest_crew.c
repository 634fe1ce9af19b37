// SPDX-License-Identifier: MIT
#include "cli/check/selftest_crew.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/host.h"
#include "util/text.h"
#include "util/util.h"

/* More at once would load a large host, and could outrun the one thread that reads the trace. */
#define MAX_AT_ONCE 32

#define PATIENCE_NS	    (20 * NSEC_PER_SEC)
#define PATIENCE_PER_CPU_NS (250 * NSEC_PER_MSEC)

void *crew_share(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	return cli_need(memory == MAP_FAILED ? NULL : memory);
}

void crew_unshare(void *memory, size_t size)
{
	munmap(memory, size);
}

int crew_pin(pid_t pid, unsigned int cpu)
{
	struct affinity only = {};

	CPU_SET_S(cpu, sizeof(only.set), only.set);
	return sched_setaffinity(pid, sizeof(only.set), only.set) ? -errno : 0;
}

pid_t crew_fork(void)
{
	pid_t parent = getpid(), pid = fork();

	if (pid)
		return pid < 0 ? -errno : pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(ESRCH);
	return 0;
}

int crew_start(struct crew *crew)
{
	crew->gate = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
	if (crew->gate < 0)
		return -errno;
	crew->pids = cli_need(calloc(crew->size, sizeof(*crew->pids)));

	for (unsigned int member = 0; member < crew->size; member++) {
		pid_t pid = crew_fork();
		eventfd_t turn;

		if (pid < 0)
			return pid;
		if (!pid)
			_exit(eventfd_read(crew->gate, &turn) ? errno :
								-crew->job(crew->argument, member));
		crew->pids[member] = pid;
	}
	return 0;
}

/* Returns how many members have ended since the last call, or the error of one. */
static int reap(struct crew *crew)
{
	int ended = 0;

	for (unsigned int member = 0; member < crew->size; member++) {
		int status;

		if (!crew->pids[member] || waitpid(crew->pids[member], &status, WNOHANG) <= 0)
			continue;
		crew->pids[member] = 0;
		if (status)
			return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
		ended++;
	}
	return ended;
}

static unsigned int find_stuck_cpu(const struct crew *crew)
{
	struct affinity its;

	for (unsigned int member = 0; member < crew->size; member++) {
		if (!crew->pids[member] ||
		    sched_getaffinity(crew->pids[member], sizeof(its.set), its.set) ||
		    CPU_COUNT_S(sizeof(its.set), its.set) != 1)
			continue;
		for (unsigned int cpu = 0; cpu < crew->host->cpu_limit; cpu++)
			if (CPU_ISSET_S(cpu, sizeof(its.set), its.set))
				return cpu;
	}
	return PTWHO_NO_CPU;
}

static uint64_t patience(const struct crew *crew)
{
	return PATIENCE_NS + crew->host->cpu_count * PATIENCE_PER_CPU_NS;
}

int crew_run(struct crew *crew, int (*meanwhile)(void *argument), void *argument)
{
	uint64_t deadline = host_now() + patience(crew);
	unsigned int left = crew->size;
	int turns = MAX_AT_ONCE;

	while (left) {
		int err;

		if (host_now() > deadline) {
			crew->stuck_cpu = find_stuck_cpu(crew);
			return -ETIME;
		}
		if (turns && eventfd_write(crew->gate, turns))
			return -errno;
		poll(NULL, 0, LIVE_PERIOD_MS);
		err = meanwhile ? meanwhile(argument) : 0;
		if (err)
			return err;
		turns = reap(crew);
		if (turns < 0)
			return turns;
		left -= turns;
	}
	return 0;
}

void crew_done(struct crew *crew)
{
	if (!crew->pids)
		return;
	for (unsigned int member = 0; member < crew->size; member++) {
		pid_t pid = crew->pids[member];

		if (!pid)
			continue;
		kill(pid, SIGKILL);
		/* A process has to run in order to die, and its own CPU may never let it. */
		(void)crew_pin(pid, sched_getcpu());
		waitpid(pid, NULL, 0);
	}
	close(crew->gate);
	free(crew->pids);
	crew->pids = NULL;
}

void crew_report(const struct crew *crew, int err, struct checklist *list, const char *name)
{
	if (err == -ETIME && crew->stuck_cpu != PTWHO_NO_CPU) {
		checklist_add(list, name, VERDICT_FAILED, "CPU %u: the test did not end within %s",
			      crew->stuck_cpu, format_duration(patience(crew)).text);
		checklist_advise(list,
				 "if a real-time task holds that CPU, leave it out with taskset");
	} else {
		checklist_add(list, name, VERDICT_FAILED, "it did not run to its end: %s",
			      strerror(-err));
	}
}

bool crew_run_alone(struct crew *crew, struct checklist *list, const char *name)
{
	int err;

	crew->size = 1;
	err = crew_start(crew);
	if (!err)
		err = crew_run(crew, NULL, NULL);
	if (err)
		crew_report(crew, err, list, name);
	crew_done(crew);
	return !err;
}
