// SPDX-License-Identifier: MIT
#include "service/history_writer.h"

#include <stdlib.h>
#include <string.h>

#include "service/history_keeper.h"
#include "service/history_process.h"
#include "service/thread.h"
#include "util/host.h"
#include "util/util.h"

/* An interval of a large host takes about 1 MB. */
#define QUEUE_LENGTH 32

#define RETRY_NS NSEC_PER_SEC

struct waiting {
	struct interval interval;
	struct rowset rows;
};

struct history_writer {
	notice_handler *notify;
	bool patient;
	struct coverage found;
	pthread_t thread;
	bool running;

	pthread_mutex_t lock; /* never held across I/O on the history */
	pthread_cond_t changed;
	struct waiting queue[QUEUE_LENGTH]; /* the first stays here until it is stored */
	size_t first, count;
	struct history_config config;
	bool has_new_config, stopping, has_given_up;
	struct history_figures figures;
	uint64_t dropped_before; /* .figures.dropped when the present trouble began */

	/* The thread's own. */
	struct history_config in_force;
	struct history_keeper keeper;
	struct history_process process;
};

/* With the lock held. Each trouble is told once, and so is its end. */
static void set_error(struct history_writer *writer, int error)
{
	struct history_figures *figures = &writer->figures;
	struct notice notice = { error ? NOTICE_CANNOT_KEEP_HISTORY : NOTICE_KEEPING_HISTORY,
				 .path = writer->config.directory, .error = error };

	if (error == figures->error)
		return;
	if (!figures->error)
		writer->dropped_before = figures->dropped;
	figures->error = error;
	notice.lost = figures->dropped - writer->dropped_before;
	writer->notify(&notice);
}

/* A patient writer has no drain to protect, so it needs no process. */
static int store(struct history_writer *writer, struct waiting *next, uint64_t *ret_bytes)
{
	int err;

	if (!writer->in_force.enabled)
		return 0;
	err = rowset_trim(&next->rows);
	if (err)
		return err;
	if (writer->patient)
		return history_keeper_store(&writer->keeper, &next->interval, &next->rows,
					    ret_bytes);
	return history_process_store(&writer->process, &next->interval, &next->rows, ret_bytes);
}

static int close_store(struct history_writer *writer)
{
	if (writer->patient)
		return history_keeper_close(&writer->keeper);
	return history_process_close(&writer->process);
}

static uint64_t length_of(const struct interval *interval)
{
	return interval->end - interval->start;
}

static void dequeue(struct history_writer *writer)
{
	rowset_done(&writer->queue[writer->first].rows);
	writer->first = (writer->first + 1) % QUEUE_LENGTH;
	writer->count--;
	pthread_cond_broadcast(&writer->changed);
}

static void give_up(struct history_writer *writer)
{
	writer->has_given_up = true;
	while (writer->count) {
		writer->figures.dropped += length_of(&writer->queue[writer->first].interval);
		dequeue(writer);
	}
}

/* This and the next are called with the lock held, and drop it meanwhile. */
static void store_first(struct history_writer *writer)
{
	struct waiting *next = &writer->queue[writer->first];
	bool is_last_try = writer->patient || writer->stopping;
	uint64_t retry, bytes = 0;
	int err;

	pthread_mutex_unlock(&writer->lock);
	err = store(writer, next, &bytes);
	retry = host_now() + RETRY_NS;
	pthread_mutex_lock(&writer->lock);

	if (err == -EEXIST && !writer->figures.error)
		writer->figures.repeated += length_of(&next->interval);
	if (!err || err == -EEXIST) {
		writer->figures.bytes = bytes;
		dequeue(writer);
		/* A disk that only just keeps up would otherwise be reported every second. */
		if (writer->count <= QUEUE_LENGTH / 2)
			set_error(writer, 0);
		return;
	}
	set_error(writer, err);
	if (is_last_try)
		give_up(writer);
	while (!is_last_try && !writer->stopping && !writer->has_new_config &&
	       thread_wait(&writer->changed, &writer->lock, retry))
		;
}

static void take_config(struct history_writer *writer)
{
	writer->has_new_config = false;
	pthread_mutex_unlock(&writer->lock);
	(void)close_store(writer);
	pthread_mutex_lock(&writer->lock);
	writer->in_force = writer->config;
}

static void *run(void *argument)
{
	struct history_writer *writer = argument;
	int err;

	thread_become_worker("ptwho-history");
	pthread_mutex_lock(&writer->lock);
	while (writer->count || !writer->stopping) {
		/* What came before the history was turned off is stored first, if it can be. */
		bool can_change = writer->config.enabled || !writer->count || writer->figures.error;

		if (writer->has_new_config && can_change)
			take_config(writer);
		else if (writer->count)
			store_first(writer);
		else
			pthread_cond_wait(&writer->changed, &writer->lock);
	}
	pthread_mutex_unlock(&writer->lock);

	err = close_store(writer);
	pthread_mutex_lock(&writer->lock);
	if (err)
		set_error(writer, err);
	pthread_mutex_unlock(&writer->lock);
	return NULL;
}

void history_writer_offer(struct history_writer *writer, const struct interval *interval,
			  struct rowset *rows)
{
	pthread_mutex_lock(&writer->lock);
	while (writer->patient && writer->count == QUEUE_LENGTH)
		pthread_cond_wait(&writer->changed, &writer->lock);
	if (writer->count < QUEUE_LENGTH && !writer->has_given_up) {
		writer->queue[(writer->first + writer->count++) % QUEUE_LENGTH] =
			(struct waiting){ *interval, *rows };
		*rows = EMPTY_ROWSET;
		pthread_cond_broadcast(&writer->changed);
	} else {
		set_error(writer, writer->figures.error ?: HISTORY_STALLED);
		writer->figures.dropped += length_of(interval);
	}
	pthread_mutex_unlock(&writer->lock);
	rowset_done(rows);
}

void history_writer_configure(struct history_writer *writer, const struct history_config *config)
{
	pthread_mutex_lock(&writer->lock);
	writer->config = *config;
	writer->has_new_config = true;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
}

struct history_figures history_writer_figures(struct history_writer *writer)
{
	struct history_figures figures;

	pthread_mutex_lock(&writer->lock);
	figures = writer->figures;
	pthread_mutex_unlock(&writer->lock);
	return figures;
}

const struct coverage *history_writer_found(const struct history_writer *writer)
{
	return &writer->found;
}

static int find_what_is_there(struct history_writer *writer)
{
	const struct coverage *coverage;
	int err = history_keeper_open(&writer->keeper);

	if (err) {
		set_error(writer, err);
		return err;
	}
	coverage = history_store_coverage(writer->keeper.store);
	for (size_t i = 0; i < coverage->count && !err; i++) {
		const struct stretch *stretch = &coverage->stretches[i];

		err = coverage_add(&writer->found, &stretch->boot, stretch->start, stretch->end);
	}
	return err;
}

int history_writer_start(const struct history_config *config, notice_handler *notify, bool patient,
			 struct history_writer **ret)
{
	struct history_writer *writer = calloc(1, sizeof(*writer));
	int err = 0;

	if (!writer)
		return -ENOMEM;
	writer->notify = notify;
	writer->patient = patient;
	writer->config = writer->in_force = *config;
	writer->keeper = (struct history_keeper){ &writer->in_force, notify };
	writer->process = (struct history_process){ &writer->in_force, notify };
	pthread_mutex_init(&writer->lock, NULL);
	pthread_cond_init(&writer->changed, NULL);
	if (patient && config->enabled)
		err = find_what_is_there(writer);
	if (!err)
		err = -pthread_create(&writer->thread, NULL, run, writer);
	if (err) {
		history_writer_free(writer);
		return err;
	}
	writer->running = true;
	*ret = writer;
	return 0;
}

int history_writer_stop(struct history_writer *writer, uint64_t deadline)
{
	int err;

	if (!writer || !writer->running)
		return 0;
	pthread_mutex_lock(&writer->lock);
	writer->stopping = true;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
	err = thread_join(writer->thread, deadline);
	writer->running = err;
	return err;
}

void history_writer_free(struct history_writer *writer)
{
	if (!writer)
		return;
	history_store_close(writer->keeper.store);
	while (writer->count)
		dequeue(writer);
	coverage_done(&writer->found);
	free(writer);
}
