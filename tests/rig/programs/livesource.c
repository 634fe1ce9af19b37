// SPDX-License-Identifier: MIT
/* Drives the parts of the live source that `ptwho record` does not use. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "capture/writer.h"
#include "live/live.h"
#include "workload.h"

#define ROUNDS_PER_FILE 3

static const char usage[] =
	"usage: livesource cut FILE...           one trace, cut into these captures\n"
	"       livesource alone FILE COMMAND    process sideband without the module\n"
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

int main(int argc, char **argv)
{
	if (argc > 2 && !strcmp(argv[1], "cut")) {
		cut(argv + 2);
	} else if (argc == 4 && !strcmp(argv[1], "alone")) {
		alone(argv[2], argv[3]);
	} else {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	return EXIT_SUCCESS;
}
