// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/writer.h"
#include "service/capture_dir.h"
#include "service/recorder.h"
#include "service/thread.h"

/* The batches of a snapshot. They are held, so the recorder may forget them during the write. */
struct excerpt {
	struct batch **batches;
	size_t count;
};

static bool holds_too_much(const struct recorder *recorder)
{
	const struct recorder_config *config = &recorder->config;
	const struct history *history = &recorder->history;

	if (!config->bytes)
		return history->parts;
	return history_can_shrink(history) &&
	       (history->bytes > config->bytes ||
		history->last->time - history->second_part->time >= config->ns);
}

void recorder_keep(struct recorder *recorder, struct batch *batch)
{
	pthread_mutex_lock(&recorder->lock);
	history_keep(&recorder->history, batch);
	while (holds_too_much(recorder))
		history_forget_oldest(&recorder->history);
	if (batch->ends_part) {
		recorder->ends++;
		pthread_cond_broadcast(&recorder->part_ended);
	}
	pthread_mutex_unlock(&recorder->lock);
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

static int hold_all(const struct recorder *recorder, struct excerpt *excerpt)
{
	if (!recorder->config.bytes)
		return -EOPNOTSUPP;
	if (!recorder->history.first)
		return -ENODATA;
	excerpt->batches = calloc(recorder->history.count, sizeof(struct batch *));
	if (!excerpt->batches)
		return -ENOMEM;
	for (struct batch *batch = recorder->history.first; batch; batch = batch->newer)
		excerpt->batches[excerpt->count++] = batch_hold(batch);
	return 0;
}

static int write_excerpt(const struct excerpt *excerpt, int fd)
{
	const struct batch *last = excerpt->batches[excerpt->count - 1];
	struct ptwho_record end = { .type = PTWHO_RECORD_END,
				    .cpu = PTWHO_NO_CPU,
				    .time = last->time };
	struct capture_writer *writer;
	int err = capture_writer_new(fd, &writer);

	if (err)
		return err;
	for (size_t i = 0; i < excerpt->count && !err; i++)
		err = batch_replay(excerpt->batches[i], capture_writer_sink(writer));
	if (!err && !last->ends_part)
		err = record_put(capture_writer_sink(writer), &end, NULL);
	if (!err)
		err = capture_writer_flush(writer);
	capture_writer_free(writer);
	return !err && fdatasync(fd) ? -errno : err;
}

/* Creates a file named for the time of the last batch. Returns a descriptor or a negative errno. */
static int create_snapshot(const struct excerpt *excerpt, int directory,
			   char name[CAPTURE_DIR_NAME_BYTES])
{
	const struct ptwho_record *first = (const void *)excerpt->batches[0]->records;
	struct ptwho_host host;
	struct file_date date;

	record_read(&host, sizeof(host), first, first + 1);
	date = file_date(
		(int64_t)(excerpt->batches[excerpt->count - 1]->time + host.realtime_offset));
	snprintf(name, CAPTURE_DIR_NAME_BYTES, "snapshot-%s.ptwho", date.text);
	for (unsigned int nth = 2;; nth++) {
		int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

		if (fd >= 0 || errno != EEXIST)
			return fd >= 0 ? fd : -errno;
		snprintf(name, CAPTURE_DIR_NAME_BYTES, "snapshot-%s-%u.ptwho", date.text, nth);
	}
}

/* @path is the directory on entry, and the new file's path on success. */
static int save(const struct excerpt *excerpt, char path[PATH_MAX])
{
	int directory = open_own_directory(path), fd, err;
	char name[CAPTURE_DIR_NAME_BYTES];
	size_t length = strlen(path);

	if (directory < 0)
		return directory;
	fd = create_snapshot(excerpt, directory, name);
	err = fd < 0 ? fd : write_excerpt(excerpt, fd);
	if (fd >= 0 && err)
		(void)unlinkat(directory, name, 0);
	if (fd >= 0)
		close(fd);
	close(directory);
	if (!err)
		snprintf(path + length, PATH_MAX - length, "/%s", name);
	return err;
}

int recorder_dump(struct recorder *recorder, char ret_path[PATH_MAX])
{
	struct excerpt excerpt = {};
	int err;

	pthread_mutex_lock(&recorder->lock);
	snprintf(ret_path, PATH_MAX, "%s", recorder->config.directory);
	err = hold_all(recorder, &excerpt);
	pthread_mutex_unlock(&recorder->lock);

	if (!err)
		err = save(&excerpt, ret_path);
	for (size_t i = 0; i < excerpt.count; i++)
		batch_release(excerpt.batches[i]);
	free(excerpt.batches);
	return err;
}

void recorder_configure(struct recorder *recorder, const struct recorder_config *config)
{
	pthread_mutex_lock(&recorder->lock);
	recorder->config = *config;
	pthread_mutex_unlock(&recorder->lock);
}

void recorder_init(struct recorder *recorder, const struct recorder_config *config)
{
	*recorder = (struct recorder){ .config = *config };
	pthread_mutex_init(&recorder->lock, NULL);
	pthread_cond_init(&recorder->part_ended, NULL);
}

void recorder_done(struct recorder *recorder)
{
	history_clear(&recorder->history);
}
