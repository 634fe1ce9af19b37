// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "service/recorder.h"
#include "service/thread.h"
#include "util/host.h"
#include "util/util.h"

/* A minute of a CPU of the busy hosts in docs/performance.md, once it is packed. */
#define BYTES_PER_CPU	  (8ull << 20)
#define MIN_DEFAULT_BYTES (64ull << 20)
#define MEMORY_SHARES	  32

void recorder_size_by_host(struct recorder_config *config)
{
	config->bytes = max_u64(host_memory() / MEMORY_SHARES, MIN_DEFAULT_BYTES);
	config->by_cpus = true;
}

static uint64_t size_limit(const struct recorder *recorder)
{
	const struct recorder_config *config = &recorder->config;

	if (!config->by_cpus)
		return config->bytes;
	return min_u64(config->bytes, max_u64(recorder->cpus * BYTES_PER_CPU, MIN_DEFAULT_BYTES));
}

static bool holds_too_much(const struct recorder *recorder)
{
	const struct history *history = &recorder->history;
	uint64_t limit = size_limit(recorder), next_start;

	if (!limit)
		return history->parts;
	if (!history_can_shrink(history))
		return false;
	next_start = history->second_part->began;
	if (next_start > recorder->needed)
		return history->bytes > limit + recorder->spare_bytes;
	return history->bytes > limit ||
	       min_u64(history->last->time, recorder->needed) - next_start >= recorder->config.ns;
}

static void shrink(struct recorder *recorder)
{
	while (holds_too_much(recorder))
		history_forget_oldest(&recorder->history);
}

void recorder_keep(struct recorder *recorder, struct batch *batch, uint64_t cpus)
{
	const struct ptwho_record *first = (const void *)batch->records;

	pthread_mutex_lock(&recorder->lock);
	if (batch->begins_part)
		record_read(&recorder->host, sizeof(recorder->host), first, first + 1);
	recorder->cpus = cpus;
	history_keep(&recorder->history, batch);
	shrink(recorder);
	if (batch->ends_part) {
		recorder->ends++;
		pthread_cond_broadcast(&recorder->part_ended);
	}
	pthread_mutex_unlock(&recorder->lock);
}

void recorder_replace(struct recorder *recorder, struct batch *packed)
{
	struct batch *batch, *next;

	pthread_mutex_lock(&recorder->lock);
	batch = history_replace(&recorder->history, packed);
	pthread_mutex_unlock(&recorder->lock);

	/* Hundreds of batches are freed here, so the draining thread should not wait for the lock.
	 */
	for (; batch; batch = next) {
		next = batch->newer;
		batch_release(batch);
	}
	batch_release(packed);
}

void recorder_need(struct recorder *recorder, uint64_t time)
{
	pthread_mutex_lock(&recorder->lock);
	recorder->needed = time;
	shrink(recorder);
	pthread_mutex_unlock(&recorder->lock);
}

struct recorder_figures recorder_figures(struct recorder *recorder)
{
	const struct history *history = &recorder->history;
	struct recorder_figures figures;

	pthread_mutex_lock(&recorder->lock);
	figures = (struct recorder_figures){ 0, history->bytes, size_limit(recorder) };
	if (history->first && history->last->time > history->first->began)
		figures.reach = history->last->time - history->first->began;
	pthread_mutex_unlock(&recorder->lock);
	return figures;
}

uint64_t recorder_now(struct recorder *recorder)
{
	uint64_t time;

	pthread_mutex_lock(&recorder->lock);
	time = recorder->history.first ? recorder->history.last->time : 0;
	pthread_mutex_unlock(&recorder->lock);
	return time;
}

uint64_t recorder_ends(struct recorder *recorder)
{
	uint64_t ends;

	pthread_mutex_lock(&recorder->lock);
	ends = recorder->ends;
	pthread_mutex_unlock(&recorder->lock);
	return ends;
}

void recorder_await_end(struct recorder *recorder, uint64_t ends, uint64_t deadline)
{
	pthread_mutex_lock(&recorder->lock);
	while (recorder->ends == ends &&
	       thread_wait(&recorder->part_ended, &recorder->lock, deadline))
		;
	pthread_mutex_unlock(&recorder->lock);
}

static int hold(const struct recorder *recorder, uint64_t since, uint64_t last,
		struct snapshot *snapshot)
{
	struct batch *first = recorder->history.first, *batch;

	if (!recorder->config.bytes)
		return -EOPNOTSUPP;
	if (!first || first->sequence > last)
		return -ENODATA;
	for (batch = first; batch && batch->began <= since && batch->sequence <= last;
	     batch = batch->newer) {
		if (batch->begins_part)
			first = batch;
	}
	snapshot->batches = calloc(recorder->history.count, sizeof(struct batch *));
	if (!snapshot->batches)
		return -ENOMEM;
	for (batch = first; batch && batch->sequence <= last; batch = batch->newer)
		snapshot->batches[snapshot->count++] = batch_hold(batch);
	return 0;
}

int recorder_hold(struct recorder *recorder, uint64_t since, uint64_t last, struct snapshot *ret)
{
	int err;

	pthread_mutex_lock(&recorder->lock);
	*ret = (struct snapshot){ .host = recorder->host, .wanted_code = recorder->config.code };
	err = hold(recorder, since, last, ret);
	pthread_mutex_unlock(&recorder->lock);
	return err;
}

struct snapshot_place recorder_place(struct recorder *recorder)
{
	struct snapshot_place place;

	pthread_mutex_lock(&recorder->lock);
	place = recorder->config.place;
	pthread_mutex_unlock(&recorder->lock);
	return place;
}

void recorder_configure(struct recorder *recorder, const struct collector_config *config)
{
	pthread_mutex_lock(&recorder->lock);
	recorder->config = config->recorder;
	recorder->spare_bytes = config->backlog_bytes;
	pthread_mutex_unlock(&recorder->lock);
}

void recorder_init(struct recorder *recorder)
{
	*recorder = (struct recorder){ .needed = RECORDER_NEEDS_NOTHING };
	pthread_mutex_init(&recorder->lock, NULL);
	pthread_cond_init(&recorder->part_ended, NULL);
}

void recorder_done(struct recorder *recorder)
{
	history_clear(&recorder->history);
}
