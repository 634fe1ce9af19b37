// SPDX-License-Identifier: MIT
/* Drives the parts of the live source that `ptwho record` does not use. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "capture/writer.h"
#include "live/live.h"
#include "util/host.h"
#include "workload.h"

#define ROUNDS_PER_FILE 3
#define CROWD		800 /* threads or open files */
#define FLOOD_RENAMES	200 /* more than the smallest shared ring holds */
#define FLOOD_ROUNDS	100

static const char usage[] =
	"usage: livesource cut FILE...           one trace, cut into these captures\n"
	"       livesource alone FILE COMMAND    process sideband without the module\n"
	"       livesource flood                 a workload that overflows the shared ring\n"
	"       livesource cost                  what a dump costs for each thread and open file\n"
	"Where FILE is /dev/full, the source is restarted as after a full disk.\n";

static void check(int result, const char *what)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s: %s", what, strerror(-result));
}

static struct capture_writer *create(const char *path)
{
	struct capture_writer *writer;
	int fd = creat(path, 0600);

	if (fd < 0)
		err(EXIT_FAILURE, "%s", path);
	check(capture_writer_new(fd, &writer), path);
	return writer;
}

static void cut(char **paths)
{
	struct live_config config = { .topics = SIDEBAND_ATTRIBUTION };
	struct live_failure failure;
	struct live *live;

	check(live_open(&config, &failure, &live), "open");
	for (; *paths; paths++) {
		struct capture_writer *writer = create(*paths);
		struct record_sink *sink = capture_writer_sink(writer);

		for (int round = 0; round < ROUNDS_PER_FILE; round++) {
			usleep(LIVE_PERIOD_MS * 1000);
			check(live_drain(live, sink), "drain");
		}
		if (capture_writer_flush(writer) == -ENOSPC) {
			check(live_restart(live), "restart");
		} else {
			check(paths[1] ? live_cut(live, sink) : live_finish(live, sink), "end");
			check(capture_writer_flush(writer), *paths);
		}
		capture_writer_free(writer);
	}
	live_close(live);
}

static void alone(const char *path, const char *command)
{
	struct sideband_config config = { .topics = SIDEBAND_PROCESSES };
	struct capture_writer *writer = create(path);
	struct sideband *sideband;

	check(sideband_open(&config, &sideband), "open");
	check(sideband_dump(sideband, capture_writer_sink(writer)), "dump");
	if (system(command)) /* NOLINT(cert-env33-c): the test's own command line */
		errx(EXIT_FAILURE, "%s failed", command);
	check(sideband_drain(sideband, capture_writer_sink(writer)), "drain");
	check(capture_writer_flush(writer), path);
	sideband_close(sideband);
	capture_writer_free(writer);
}

static void *sleep_for_ever(void *unused)
{
	for (;;)
		pause();
	return NULL;
}

static void add_threads(void)
{
	pthread_t thread;

	for (int i = 0; i < CROWD; i++)
		check(-pthread_create(&thread, NULL, sleep_for_ever, NULL), "thread");
}

static void add_files(void)
{
	for (int i = 0; i < CROWD; i++)
		if (open("/dev/null", O_RDONLY) < 0)
			err(EXIT_FAILURE, "/dev/null");
}

/* Causes drops in every round of a recorder, and has enough threads to make its dumps costly. */
static void flood(void)
{
	add_threads();
	for (int round = 0; round < FLOOD_ROUNDS; round++) {
		for (int i = 0; i < FLOOD_RENAMES; i++)
			prctl(PR_SET_NAME, "flooder");
		usleep(LIVE_PERIOD_MS * 1000 / 2);
	}
}

static int discard(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	return 0;
}

static long time_dump(struct sideband *sideband)
{
	uint64_t began = host_now();

	check(sideband_dump(sideband, &(struct record_sink){ discard }), "dump");
	return (long)(host_now() - began);
}

static void cost(void)
{
	struct sideband_config config = { .topics = SIDEBAND_ATTRIBUTION };
	long bare, with_threads, with_files;
	struct sideband *sideband;

	check(sideband_open(&config, &sideband), "open");
	bare = time_dump(sideband);
	add_threads();
	usleep(100000);
	with_threads = time_dump(sideband);
	add_files();
	with_files = time_dump(sideband);
	printf("dump ns=%ld thread_ns=%ld file_ns=%ld\n", bare, (with_threads - bare) / CROWD,
	       (with_files - with_threads) / CROWD);
	sideband_close(sideband);
}

int main(int argc, char **argv)
{
	if (argc > 2 && !strcmp(argv[1], "cut")) {
		cut(argv + 2);
	} else if (argc == 4 && !strcmp(argv[1], "alone")) {
		alone(argv[2], argv[3]);
	} else if (argc == 2 && !strcmp(argv[1], "flood")) {
		flood();
	} else if (argc == 2 && !strcmp(argv[1], "cost")) {
		cost();
	} else {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	return EXIT_SUCCESS;
}
