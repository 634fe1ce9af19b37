// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>

#include "util/pipeline.h"
#include "util/util.h"

/* The taker's own share of the work is serial, so more would only use memory. */
#define MAX_THREADS 8
#define MAX_JOBS    (MAX_THREADS + 4)

struct pipeline {
	void (*work)(void *job);
	pthread_t workers[MAX_THREADS];
	unsigned int worker_count;
	unsigned int depth;
	void *jobs[MAX_JOBS];
	uint64_t taken; /* the taker's alone */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t submission, completion;
	uint64_t submitted, claimed;
	bool done[MAX_JOBS];
	bool closing;
};

/* Called with the lock held, which it drops meanwhile. */
static void work_on_next(struct pipeline *pipeline)
{
	size_t index = pipeline->claimed++ % pipeline->depth;

	pthread_mutex_unlock(&pipeline->lock);
	pipeline->work(pipeline->jobs[index]);
	pthread_mutex_lock(&pipeline->lock);
	pipeline->done[index] = true;
	pthread_cond_signal(&pipeline->completion);
}

static void *run_worker(void *argument)
{
	struct pipeline *pipeline = argument;

	pthread_mutex_lock(&pipeline->lock);
	while (!pipeline->closing) {
		if (pipeline->claimed < pipeline->submitted)
			work_on_next(pipeline);
		else
			pthread_cond_wait(&pipeline->submission, &pipeline->lock);
	}
	pthread_mutex_unlock(&pipeline->lock);
	return NULL;
}

void *pipeline_vacancy(struct pipeline *pipeline)
{
	if (pipeline->submitted - pipeline->taken == pipeline->depth)
		return NULL;
	return pipeline->jobs[pipeline->submitted % pipeline->depth];
}

void pipeline_submit(struct pipeline *pipeline)
{
	pthread_mutex_lock(&pipeline->lock);
	pipeline->done[pipeline->submitted++ % pipeline->depth] = false;
	pthread_mutex_unlock(&pipeline->lock);
	pthread_cond_signal(&pipeline->submission);
}

void *pipeline_take(struct pipeline *pipeline)
{
	size_t index = pipeline->taken % pipeline->depth;

	if (pipeline->taken == pipeline->submitted)
		return NULL;
	pthread_mutex_lock(&pipeline->lock);
	while (!pipeline->done[index]) {
		if (pipeline->claimed < pipeline->submitted)
			work_on_next(pipeline);
		else
			pthread_cond_wait(&pipeline->completion, &pipeline->lock);
	}
	pthread_mutex_unlock(&pipeline->lock);
	pipeline->taken++;
	return pipeline->jobs[index];
}

struct pipeline *pipeline_new(unsigned int threads, size_t job_size, void (*work)(void *job))
{
	struct pipeline *pipeline = malloc(sizeof(*pipeline));

	if (!pipeline)
		return NULL;
	threads = min_u64(threads, MAX_THREADS);
	*pipeline = (struct pipeline){
		.work = work,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.submission = PTHREAD_COND_INITIALIZER,
		.completion = PTHREAD_COND_INITIALIZER,
	};

	/* With fewer jobs or workers than were asked for, it is only slower. */
	while (pipeline->depth < (threads > 1 ? threads + 4 : 1) &&
	       (pipeline->jobs[pipeline->depth] = calloc(1, job_size)))
		pipeline->depth++;
	if (!pipeline->depth) {
		free(pipeline);
		return NULL;
	}
	while (pipeline->worker_count + 1 < threads &&
	       !pthread_create(&pipeline->workers[pipeline->worker_count], NULL, run_worker,
			       pipeline))
		pipeline->worker_count++;
	return pipeline;
}

void pipeline_free(struct pipeline *pipeline, void (*release)(void *job))
{
	if (!pipeline)
		return;
	pthread_mutex_lock(&pipeline->lock);
	pipeline->closing = true;
	pthread_mutex_unlock(&pipeline->lock);
	pthread_cond_broadcast(&pipeline->submission);

	for (unsigned int i = 0; i < pipeline->worker_count; i++)
		pthread_join(pipeline->workers[i], NULL);
	for (unsigned int i = 0; i < pipeline->depth; i++) {
		if (release)
			release(pipeline->jobs[i]);
		free(pipeline->jobs[i]);
	}
	free(pipeline);
}

unsigned int available_cores(void)
{
	cpu_set_t allowed;

	/* That fails only where there are more CPUs than the set holds. */
	return sched_getaffinity(0, sizeof(allowed), &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
}
