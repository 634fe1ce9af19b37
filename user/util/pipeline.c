// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "util/pipeline.h"
#include "util/util.h"

/* Jobs beyond one for each thread, for the workers to go on with while the taker is busy. */
#define SPARE_JOBS 4

struct place {
	struct pool_task task;
	void (*work)(void *job);
	void *job;
};

struct pipeline {
	struct pool *pool;
	bool owns_pool;
	uint64_t submitted, taken;
	unsigned int depth;
	struct place places[];
};

static void run_place(struct pool_task *task)
{
	struct place *place = container_of(task, struct place, task);

	place->work(place->job);
}

void *pipeline_vacancy(struct pipeline *pipeline)
{
	if (pipeline->submitted - pipeline->taken == pipeline->depth)
		return NULL;
	return pipeline->places[pipeline->submitted % pipeline->depth].job;
}

void pipeline_submit(struct pipeline *pipeline)
{
	pool_submit(pipeline->pool, &pipeline->places[pipeline->submitted++ % pipeline->depth].task,
		    false);
}

void *pipeline_take(struct pipeline *pipeline)
{
	struct place *place = &pipeline->places[pipeline->taken % pipeline->depth];

	if (pipeline->taken == pipeline->submitted)
		return NULL;
	pool_wait(pipeline->pool, &place->task);
	pipeline->taken++;
	return place->job;
}

struct pipeline *pipeline_new_on(struct pool *pool, size_t job_size, void (*work)(void *job))
{
	unsigned int depth = pool_threads(pool) > 1 ? pool_threads(pool) + SPARE_JOBS : 1;
	struct pipeline *pipeline = calloc(1, sizeof(*pipeline) + depth * sizeof(struct place));
	void *job;

	if (!pipeline)
		return NULL;
	pipeline->pool = pool;
	/* With fewer jobs than were asked for, it is only slower. */
	while (pipeline->depth < depth && (job = calloc(1, job_size)))
		pipeline->places[pipeline->depth++] = (struct place){ { run_place }, work, job };
	if (pipeline->depth)
		return pipeline;
	free(pipeline);
	return NULL;
}

struct pipeline *pipeline_new(unsigned int threads, size_t job_size, void (*work)(void *job))
{
	struct pool *pool = pool_new(threads);
	struct pipeline *pipeline = pool ? pipeline_new_on(pool, job_size, work) : NULL;

	if (pipeline)
		pipeline->owns_pool = true;
	else
		pool_free(pool);
	return pipeline;
}

void pipeline_free(struct pipeline *pipeline, void (*release)(void *job))
{
	if (!pipeline)
		return;
	while (pipeline_take(pipeline))
		;
	for (unsigned int i = 0; i < pipeline->depth; i++) {
		if (release)
			release(pipeline->places[i].job);
		free(pipeline->places[i].job);
	}
	if (pipeline->owns_pool)
		pool_free(pipeline->pool);
	free(pipeline);
}
