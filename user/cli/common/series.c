// SPDX-License-Identifier: MIT
#include "cli/common/series.h"
#include "input/series.h"
#include "util/date.h"
#include "util/util.h"

struct messages {
	struct series_observer observer;
	struct input *input;
	int status;
};

static struct input *input_of(struct series_observer *observer)
{
	return container_of(observer, struct messages, observer)->input;
}

static void warn_of_skip(struct series_observer *observer, const char *path, bool deleted)
{
	if (deleted)
		cli_warning("%s was deleted before it could be read", path);
	else
		cli_warning("%s holds no readable trace, and is left out", path);
	input_of(observer)->lossy = true;
}

static void set_total(struct series_observer *observer, uint64_t bytes)
{
	input_of(observer)->progress.total += bytes;
}

static void follow_file(struct series_observer *observer, int fd, const struct ptwho_host *head)
{
	wall_clock_next_file(&input_of(observer)->wall_clock, head);
	progress_follow(&input_of(observer)->progress, fd);
}

static void warn_of_damage(struct series_observer *observer, const char *path,
			   const struct capture_state *state)
{
	input_warn_of_damage(input_of(observer), path, state);
}

static int explain(const struct input *input, const struct series_failure *failure)
{
	switch (failure->fault) {
	case SERIES_NOT_A_CAPTURE:
		return cli_error(
			"%s is not a capture file, and only those can be joined; read it by itself",
			failure->path);
	case SERIES_NO_CAPTURE:
		return cli_error(
			"%s holds no capture; name files that end in .ptwho, or their directory",
			input_name(input));
	case SERIES_RANGE_OUTSIDE:
		return cli_error("%s covers %s to %s, and --from and --to select none of that",
				 input_name(input), format_exact_date((int64_t)failure->first).text,
				 format_exact_date((int64_t)failure->last).text);
	case SERIES_RANGE_UNRECORDED:
		return cli_error("nothing was recorded between --from and --to; widen the range");
	default:
		return input_explain(input, failure->path ?: input_name(input), failure->error);
	}
}

static void report_failure(struct series_observer *observer, const struct series_failure *failure)
{
	struct messages *messages = container_of(observer, struct messages, observer);

	messages->status = explain(messages->input, failure);
}

int series_run(struct input *input, struct record_sink *sink)
{
	struct messages messages = {
		.observer.skipped = warn_of_skip,
		.observer.planned = set_total,
		.observer.opened = follow_file,
		.observer.finished = warn_of_damage,
		.observer.failed = report_failure,
		.input = input,
	};
	/* The default capture is in .path alone. */
	bool several = input->path_count > 1;
	int err = series_read(several ? (const char *const *)input->paths : &input->path,
			      several ? input->path_count : 1, &input->selection,
			      &messages.observer, sink, &input->state);

	/* Only a lack of memory comes without an explanation. */
	if (err && !messages.status)
		cli_need(NULL);
	return messages.status;
}
