// SPDX-License-Identifier: MIT
#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "service/thread.h"
#include "util/host.h"
#include "util/util.h"

/* Undoes the unit's negative Nice=, which only the draining thread needs. */
#define WORKER_NICENESS 5

#define JOIN_POLL_US 2000

void thread_become_worker(const char *name)
{
	pthread_setname_np(pthread_self(), name);
	/* On Linux each thread has a niceness of its own. */
	if (getpriority(PRIO_PROCESS, getpid()) < 0)
		setpriority(PRIO_PROCESS, gettid(),
			    getpriority(PRIO_PROCESS, getpid()) + WORKER_NICENESS);
}

static struct timespec to_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NSEC_PER_SEC), (long)(ns % NSEC_PER_SEC) };
}

bool thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline)
{
	struct timespec time = to_timespec(deadline);

	return !pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &time);
}

/*
 * Polls, since ThreadSanitizer does not know pthread_clockjoin_np(), and pthread_timedjoin_np()
 * uses CLOCK_REALTIME, which can be set.
 */
int thread_join(pthread_t thread, uint64_t deadline)
{
	while (pthread_tryjoin_np(thread, NULL)) {
		if (host_now() >= deadline)
			return -ETIMEDOUT;
		usleep(JOIN_POLL_US);
	}
	return 0;
}
