// SPDX-License-Identifier: MIT
#include "service/stage.h"
#include "service/thread.h"
#include "util/host.h"
#include "util/util.h"

/* Returns false once there will be no more. */
static bool await_batch(struct stage *stage, struct batch **ret)
{
	uint64_t deadline = host_now() + STAGE_IDLE_MS * NSEC_PER_MSEC;
	bool more;

	pthread_mutex_lock(&stage->lock);
	while (!stage->first && !stage->closed &&
	       thread_wait(&stage->filled, &stage->lock, deadline))
		;
	*ret = stage->first;
	more = stage->first || !stage->closed;
	pthread_mutex_unlock(&stage->lock);
	return more;
}

/* A batch counts as backlog until the worker is done with it. */
static void end_round(struct stage *stage, struct batch *batch, int error)
{
	pthread_mutex_lock(&stage->lock);
	if (batch) {
		stage->first = batch->next[stage->id];
		stage->figures.backlog -= batch_bytes(batch);
	}
	stage->figures.rounds++;
	stage->figures.error = error;
	if (error || stage->figures.backlog <= stage->figures.limit / 2)
		pthread_cond_signal(&stage->emptied);
	pthread_mutex_unlock(&stage->lock);
	batch_release(batch);
}

static void *run(void *argument)
{
	struct stage *stage = argument;
	uint64_t expected = 0;
	struct batch *batch;
	int err = 0;

	thread_become_worker(stage->id == STAGE_CAPTURE ? "ptwho-capture" : "ptwho-analysis");
	while (!err && await_batch(stage, &batch)) {
		err = stage->work(stage->context, batch, batch && batch->sequence != expected);
		expected = batch ? batch->sequence + 1 : expected;
		end_round(stage, batch, err);
	}
	stage->finish(stage->context);
	return NULL;
}

int stage_start(struct stage *stage)
{
	int err;

	pthread_mutex_init(&stage->lock, NULL);
	pthread_cond_init(&stage->filled, NULL);
	pthread_cond_init(&stage->emptied, NULL);
	err = pthread_create(&stage->thread, NULL, run, stage);
	stage->running = !err;
	return -err;
}

void stage_configure(struct stage *stage, uint64_t limit, bool quiet)
{
	pthread_mutex_lock(&stage->lock);
	stage->figures.limit = limit;
	stage->quiet = quiet;
	pthread_mutex_unlock(&stage->lock);
}

static bool has_room(const struct stage_figures *figures, const struct batch *batch)
{
	return !figures->backlog || figures->backlog + batch_bytes(batch) <= figures->limit;
}

/*
 * A stage resumes only when its backlog is half empty, so that a slow disk stores long stretches
 * and not many short ones.
 */
static bool has_recovered(const struct stage_figures *figures)
{
	return figures->backlog <= figures->limit / 2;
}

static void enqueue(struct stage *stage, struct batch *batch)
{
	if (stage->first)
		stage->last->next[stage->id] = batch;
	else
		stage->first = batch;
	stage->last = batch_hold(batch);
	stage->figures.backlog += batch_bytes(batch);
	pthread_cond_signal(&stage->filled);
}

int stage_offer(struct stage *stage, struct batch *batch, bool patient)
{
	struct stage_figures *figures = &stage->figures;
	struct notice notice = { .stage = stage->id };
	bool was_dropping, changed;
	int err;

	pthread_mutex_lock(&stage->lock);
	while (patient && !figures->error && !has_room(figures, batch))
		pthread_cond_wait(&stage->emptied, &stage->lock);

	was_dropping = figures->dropping;
	if (was_dropping)
		figures->dropping = !batch->begins_part || !has_recovered(figures);
	else
		figures->dropping = !has_room(figures, batch);
	if (!was_dropping)
		stage->dropped_before = figures->dropped;
	if (!figures->dropping)
		enqueue(stage, batch);
	else if (!stage->quiet)
		figures->dropped += batch->traced;

	changed = figures->dropping != was_dropping && !stage->quiet;
	notice.kind = figures->dropping ? NOTICE_BEHIND : NOTICE_CAUGHT_UP;
	notice.lost = figures->dropped - stage->dropped_before;
	err = figures->error;
	pthread_mutex_unlock(&stage->lock);

	if (changed && !err)
		stage->notify(&notice);
	return err;
}

struct stage_figures stage_figures(struct stage *stage)
{
	struct stage_figures figures;

	pthread_mutex_lock(&stage->lock);
	figures = stage->figures;
	pthread_mutex_unlock(&stage->lock);
	return figures;
}

bool stage_awaits_part(struct stage *stage)
{
	struct stage_figures figures = stage_figures(stage);

	return figures.dropping && has_recovered(&figures);
}

void stage_close(struct stage *stage)
{
	if (!stage->running)
		return;
	pthread_mutex_lock(&stage->lock);
	stage->closed = true;
	pthread_cond_signal(&stage->filled);
	pthread_mutex_unlock(&stage->lock);
}

int stage_join(struct stage *stage, uint64_t deadline)
{
	int err = stage->running ? thread_join(stage->thread, deadline) : 0;

	if (err || !stage->running)
		return err;
	stage->running = false;
	while (stage->first)
		end_round(stage, stage->first, stage->figures.error);
	return stage->figures.error;
}
