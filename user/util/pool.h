/* SPDX-License-Identifier: MIT */
/*
 * Worker threads that several kinds of work can share, so that together they use no more threads
 * than were asked for. One thread submits tasks and waits for them, and in a small pool it
 * works too while it waits.
 */
#ifndef UTIL_POOL_H
#define UTIL_POOL_H

#include <stdbool.h>

struct pool;

/* Set .run. The task must stay in place until pool_wait() has returned for it. */
struct pool_task {
	void (*run)(struct pool_task *task);
	struct pool_task *next;
	bool done;
};

/* @threads counts the caller. The others start with the first task. NULL if memory ran out. */
struct pool *pool_new(unsigned int threads);
/* No task may be left. Accepts NULL. */
void pool_free(struct pool *pool);

unsigned int pool_threads(const struct pool *pool);

/* An @urgent task is one that the caller will wait for next. It goes ahead of the others. */
void pool_submit(struct pool *pool, struct pool_task *task, bool urgent);
void pool_wait(struct pool *pool, struct pool_task *task);

/* How many threads this process may run at once. */
unsigned int available_cores(void);
/* One a core, up to 16. */
unsigned int default_threads(void);

#endif /* UTIL_POOL_H */
