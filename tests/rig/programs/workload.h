/* SPDX-License-Identifier: MIT */
/* What the rig's programs share. They exit with 2 for bad usage and with 1 for failure. */
#ifndef RIG_WORKLOAD_H
#define RIG_WORKLOAD_H

#include <err.h>
#include <errno.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EXIT_USAGE 2
#define MAX_LIST   64

struct list {
	unsigned int count;
	unsigned int at[MAX_LIST];
};

static inline int checked(int result, const char *what)
{
	if (result < 0)
		err(EXIT_FAILURE, "%s", what);
	return result;
}

static inline long long parse_number(const char *text, long long low, long long high)
{
	long long value;
	char *end;

	errno = 0;
	value = strtoll(text, &end, 0);
	if (errno || end == text || *end || value < low || value > high)
		errx(EXIT_USAGE, "'%s' is not a number from %lld to %lld", text, low, high);
	return value;
}

/* Numbers with commas between them. `text` stays whole, since others may read our command line. */
static inline struct list parse_list(const char *text, long long low, long long high)
{
	char *copy = strdup(text), *rest = copy;
	struct list list = { 0 };

	if (!copy)
		err(EXIT_FAILURE, "strdup");
	while (rest) {
		if (list.count == MAX_LIST)
			errx(EXIT_USAGE, "'%s' has more than %d numbers", text, MAX_LIST);
		list.at[list.count++] = parse_number(strsep(&rest, ","), low, high);
	}
	free(copy);
	return list;
}

/* Pins a thread (0 for the caller) to the nth of `cpus`, counting round. No CPUs, no pinning. */
static inline void pin(pid_t tid, const struct list *cpus, unsigned int nth)
{
	cpu_set_t set;

	if (!cpus->count)
		return;
	CPU_ZERO(&set);
	CPU_SET(cpus->at[nth % cpus->count], &set);
	if (sched_setaffinity(tid, sizeof(set), &set) && errno != ESRCH)
		err(EXIT_FAILURE, "cannot pin to cpu %u", cpus->at[nth % cpus->count]);
}

static inline struct timespec milliseconds(uint64_t count)
{
	return (struct timespec){ .tv_sec = count / 1000, .tv_nsec = count % 1000 * 1000000 };
}

static inline uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#endif
