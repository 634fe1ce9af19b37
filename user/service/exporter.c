// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "service/exporter.h"
#include "service/thread.h"
#include "util/host.h"
#include "util/io.h"

/*
 * Writes a temporary file and renames it. node-exporter reads only *.prom, and as another user.
 * That user may own the directory and plant a link there, so an existing name is never opened.
 */
static int replace_file(const char *path, const char *text, size_t size)
{
	char temporary[PATH_MAX];
	int fd, err;

	snprintf(temporary, sizeof(temporary), "%s.new", path);
	(void)unlink(temporary);
	fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	if (fd < 0)
		return -errno;
	err = fchmod(fd, 0644) ? -errno : write_all(fd, text, size);
	if (close(fd) && !err)
		err = -errno;
	if (!err && rename(temporary, path))
		err = -errno;
	if (err)
		(void)unlink(temporary);
	return err;
}

static int export(const struct exporter *exporter, const struct metrics_config *config)
{
	char *text = NULL;
	size_t size = 0;
	FILE *memory = open_memstream(&text, &size);
	int err = memory ? exporter->print(exporter->context, memory) : -ENOMEM;

	if (memory && fclose(memory))
		err = -ENOMEM;
	if (!err)
		err = replace_file(config->file, text, size);
	free(text);
	return err == -ENOENT && config->optional ? 0 : err;
}

/* Waits until the file is due again. Returns false if that write is the last. */
static bool await_turn(struct exporter *exporter, struct metrics_config *ret)
{
	uint64_t now = host_now();
	bool more;

	pthread_mutex_lock(&exporter->lock);
	while (!exporter->due && !exporter->stopping &&
	       thread_wait(&exporter->woken, &exporter->lock, now + exporter->config.interval_ns))
		;
	exporter->due = false;
	*ret = exporter->config;
	more = !exporter->stopping;
	pthread_mutex_unlock(&exporter->lock);
	return more;
}

static void *run(void *argument)
{
	struct exporter *exporter = argument;
	struct metrics_config config;
	int last_error = 0;

	thread_become_worker("ptwho-metrics");
	for (bool more = true; more;) {
		int err;

		more = await_turn(exporter, &config);
		if (!*config.file)
			continue;
		err = export(exporter, &config);
		if (err != last_error)
			exporter->notify(
				&(struct notice){ err ? NOTICE_CANNOT_EXPORT : NOTICE_EXPORTING,
						  .path = config.file, .error = err });
		last_error = err;
	}
	return NULL;
}

int exporter_start(struct exporter *exporter, const struct metrics_config *config)
{
	int err;

	pthread_mutex_init(&exporter->lock, NULL);
	pthread_cond_init(&exporter->woken, NULL);
	exporter_configure(exporter, config);
	err = pthread_create(&exporter->thread, NULL, run, exporter);
	exporter->running = !err;
	return -err;
}

void exporter_configure(struct exporter *exporter, const struct metrics_config *config)
{
	pthread_mutex_lock(&exporter->lock);
	exporter->config = *config;
	exporter->due = true;
	pthread_cond_signal(&exporter->woken);
	pthread_mutex_unlock(&exporter->lock);
}

int exporter_stop(struct exporter *exporter, uint64_t deadline)
{
	int err;

	if (!exporter->running)
		return 0;
	pthread_mutex_lock(&exporter->lock);
	exporter->stopping = true;
	pthread_cond_signal(&exporter->woken);
	pthread_mutex_unlock(&exporter->lock);
	err = thread_join(exporter->thread, deadline);
	exporter->running = err;
	return err;
}
