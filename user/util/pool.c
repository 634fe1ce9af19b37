// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>

#include "util/pool.h"

/*
 * With this many, the thread that submits no longer works too. What only it can do then sets the
 * pace, and it should be free for that as soon as its task is done.
 */
#define ENOUGH_WORKERS 3

/* Beyond this, the one thread that reads the input keeps the others waiting. */
#define MAX_DEFAULT_THREADS 16

struct pool {
	unsigned int threads;
	bool started;
	unsigned int worker_count;

	pthread_mutex_t lock; /* guards what follows, and each task's .next and .done */
	pthread_cond_t submitted, completed;
	struct pool_task *first, *last;
	bool closing;

	pthread_t workers[];
};

/* Called with the lock held, which it drops meanwhile. */
static void run_first(struct pool *pool)
{
	struct pool_task *task = pool->first;

	pool->first = task->next;
	pthread_mutex_unlock(&pool->lock);
	task->run(task);
	pthread_mutex_lock(&pool->lock);
	task->done = true;
	pthread_cond_signal(&pool->completed);
}

static void *run_worker(void *argument)
{
	struct pool *pool = argument;

	pthread_mutex_lock(&pool->lock);
	while (!pool->closing) {
		if (pool->first)
			run_first(pool);
		else
			pthread_cond_wait(&pool->submitted, &pool->lock);
	}
	pthread_mutex_unlock(&pool->lock);
	return NULL;
}

/* With fewer workers than were asked for, the work is only slower. */
static void start_workers(struct pool *pool)
{
	sigset_t all, before;

	/* The program's signals are for its own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	while (pool->worker_count + 1 < pool->threads &&
	       !pthread_create(&pool->workers[pool->worker_count], NULL, run_worker, pool))
		pool->worker_count++;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pool->started = true;
}

void pool_submit(struct pool *pool, struct pool_task *task, bool urgent)
{
	if (!pool->started)
		start_workers(pool);
	pthread_mutex_lock(&pool->lock);
	task->done = false;
	task->next = urgent ? pool->first : NULL;
	if (pool->first && !urgent)
		pool->last->next = task;
	else
		pool->first = task;
	if (!task->next)
		pool->last = task;
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_signal(&pool->submitted);
}

void pool_wait(struct pool *pool, struct pool_task *task)
{
	pthread_mutex_lock(&pool->lock);
	while (!task->done) {
		if (pool->first && pool->worker_count < ENOUGH_WORKERS)
			run_first(pool);
		else
			pthread_cond_wait(&pool->completed, &pool->lock);
	}
	pthread_mutex_unlock(&pool->lock);
}

struct pool *pool_new(unsigned int threads)
{
	struct pool *pool = malloc(sizeof(*pool) + threads * sizeof(*pool->workers));

	if (pool)
		*pool = (struct pool){
			.threads = threads ?: 1,
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.submitted = PTHREAD_COND_INITIALIZER,
			.completed = PTHREAD_COND_INITIALIZER,
		};
	return pool;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_broadcast(&pool->submitted);
	for (unsigned int i = 0; i < pool->worker_count; i++)
		pthread_join(pool->workers[i], NULL);
	free(pool);
}

unsigned int pool_threads(const struct pool *pool)
{
	return pool->threads;
}

unsigned int available_cores(void)
{
	cpu_set_t allowed;

	/* That fails only where there are more CPUs than the set holds. */
	return sched_getaffinity(0, sizeof(allowed), &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
}

unsigned int default_threads(void)
{
	unsigned int cores = available_cores();

	return cores < MAX_DEFAULT_THREADS ? cores : MAX_DEFAULT_THREADS;
}
