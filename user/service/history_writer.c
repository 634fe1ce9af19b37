// SPDX-License-Identifier: MIT
#include "service/history_writer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "history/store.h"
#include "service/capture_dir.h"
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
	struct history_store *store; /* or NULL */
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

static void tell_of_corruption(void *context, const char *path)
{
	const struct history_writer *writer = context;

	writer->notify(&(struct notice){ NOTICE_HISTORY_SET_ASIDE, .path = path });
}

static int open_store(struct history_writer *writer)
{
	const struct history_config *config = &writer->in_force;
	const struct store_config store = {
		config->directory,
		config->retention,
		{ config->captures, config->snapshots, config->replayed },
		tell_of_corruption,
		writer,
	};
	int fd;

	if (writer->store)
		return 0;
	fd = open_own_directory(config->directory);
	if (fd < 0)
		return fd;
	close(fd);
	return history_store_open(&store, &writer->store);
}

static void drop_store(struct history_writer *writer)
{
	history_store_close(writer->store);
	writer->store = NULL;
}

/* If the flush fails, nothing is lost: the next opening does it. */
static int close_store(struct history_writer *writer)
{
	int err = writer->store ? history_store_flush(writer->store) : 0;

	drop_store(writer);
	return err;
}

/* Each try may wait for the reader, so there is one a minute. */
static bool should_catch_up(const struct history_store *store, const struct interval *interval)
{
	return history_store_is_behind(store) &&
	       !(interval_end_date(interval) % tiers[TIER_MINUTES].ns);
}

static int try_to_store(struct history_writer *writer, const struct waiting *next)
{
	int err = open_store(writer);

	if (!err)
		err = history_store_add(writer->store, &next->interval, &next->rows);
	if ((err && err != -EEXIST) || should_catch_up(writer->store, &next->interval))
		drop_store(writer);
	return err;
}

static int store(struct history_writer *writer, struct waiting *next)
{
	int err;

	if (!writer->in_force.enabled)
		return 0;
	err = rowset_trim(&next->rows);
	if (!err)
		err = try_to_store(writer, next);
	/* A corrupt file has been set aside by now, and a missing one is made again. */
	if (err == HISTORY_CORRUPT || err == -ENOENT) {
		err = try_to_store(writer, next);
		return err == -EEXIST ? 0 : err;
	}
	return err;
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
	uint64_t retry;
	int err;

	pthread_mutex_unlock(&writer->lock);
	err = store(writer, next);
	retry = host_now() + RETRY_NS;
	pthread_mutex_lock(&writer->lock);

	if (err == -EEXIST && !writer->figures.error)
		writer->figures.repeated += length_of(&next->interval);
	if (!err || err == -EEXIST) {
		writer->figures.bytes = writer->store ? history_store_bytes(writer->store) : 0;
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
	int err = open_store(writer);

	if (err) {
		set_error(writer, err);
		return err;
	}
	coverage = history_store_coverage(writer->store);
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
	drop_store(writer);
	while (writer->count)
		dequeue(writer);
	coverage_done(&writer->found);
	free(writer);
}
