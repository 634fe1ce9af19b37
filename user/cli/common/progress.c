// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/cli.h"
#include "cli/common/progress.h"
#include "util/host.h"
#include "util/text.h"
#include "util/util.h"

#define FIRST_AFTER_NS (500 * NSEC_PER_MSEC)
#define THEN_EVERY_NS  (200 * NSEC_PER_MSEC)

static void draw(const struct progress *progress)
{
	uint64_t done = progress->trace_bytes, total = progress->total ?: progress->size;
	char text[64];
	int length = snprintf(text, sizeof(text), "read %s of trace", format_size(done).text);

	/*
	 * The file offset shows progress only for a capture, which is read in order. Other formats
	 * are nearly all trace, so count their trace bytes.
	 */
	if (progress->input->format == INPUT_CAPTURE)
		done = progress->before + lseek(progress->fd, 0, SEEK_CUR) - progress->begin;
	if (total)
		snprintf(text + length, sizeof(text) - length, ", %" PRIu64 "%%",
			 min_u64(done * 100 / total, 100));
	cli_status(text);
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct progress *progress = container_of(sink, struct progress, sink);

	if (record->type == PTWHO_RECORD_TRACE) {
		uint64_t now = host_now();

		progress->trace_bytes += record->size;
		if (now >= progress->due) {
			progress->due = now + THEN_EVERY_NS;
			draw(progress);
		}
	}
	return record_put(progress->next, record, payload);
}

struct record_sink *progress_begin(struct progress *progress, const struct input_state *input,
				   struct record_sink *next)
{
	*progress = (struct progress){ { put, next->ahead }, next, input };
	if (!isatty(STDERR_FILENO) || !strcmp(getenv("TERM") ?: "dumb", "dumb"))
		return next;
	progress->due = host_now() + FIRST_AFTER_NS;
	return &progress->sink;
}

void progress_follow_range(struct progress *progress, int fd, uint64_t begin, uint64_t end)
{
	progress->fd = fd;
	progress->before += progress->size;
	progress->begin = begin;
	progress->size = end - begin;
}

void progress_follow(struct progress *progress, int fd)
{
	struct stat status;

	progress_follow_range(progress, fd, 0,
			      !fstat(fd, &status) && S_ISREG(status.st_mode) ? status.st_size : 0);
}

void progress_end(struct progress *progress)
{
	if (progress->due)
		cli_status(NULL);
}
