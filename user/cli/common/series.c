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

static void warn_of_skip(struct series_observer *observer, const char *path, enum series_skip why)
{
	struct input *input = input_of(observer);

	if (input->quiet)
		return;
	if (why == SERIES_SKIP_UNBEGUN)
		cli_note("%s is empty; its recorder was stopped before it wrote anything", path);
	else if (why == SERIES_SKIP_DELETED)
		cli_warning("%s was deleted before it could be read", path);
	else if (why == SERIES_SKIP_COMPRESSED)
		cli_warning("%s is compressed, and is left out; decompress it first", path);
	else
		cli_warning(
			"%s holds no readable trace, or a capture joined in it holds none; that is left out",
			path);
	input->lossy |= why != SERIES_SKIP_UNBEGUN;
}

static void set_total(struct series_observer *observer, uint64_t bytes)
{
	input_of(observer)->progress.total += bytes;
}

static void follow_file(struct series_observer *observer, int fd, uint64_t begin, uint64_t end)
{
	progress_follow_range(&input_of(observer)->progress, fd, begin, end);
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
			"%s is not a capture file, and only those can be joined; read it by itself, or decompress it",
			failure->path);
	case SERIES_NOT_OF_PERF:
		return cli_error(
			"%s is not a perf.data file, so it cannot be joined with one; read it by itself, or decompress it",
			failure->path ?: input_name(input));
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

static const char *series_path(const struct input *input)
{
	return strcmp(input->path, "-") ? input->path : series_stdin;
}

bool is_series(const struct input *input)
{
	return input->path_count > 1 || series_is_needed(series_path(input), &input->selection);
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
	const char *path = series_path(input);
	int err = series_read(several ? (const char *const *)input->paths : &path,
			      several ? input->path_count : 1, &input->selection,
			      &input->wall_clock, &messages.observer, sink, &input->state);

	/* Only a lack of memory comes without an explanation. */
	if (err && !messages.status)
		cli_need(NULL);
	return messages.status;
}

int series_find(struct input *input, struct members *ret)
{
	struct messages messages = { { .skipped = warn_of_skip, .failed = report_failure }, input };
	int err;

	*ret = (struct members){ &messages.observer, &input->state };
	err = members_find(ret, &input->path, 1);
	ret->observer = NULL;
	if (err && !messages.status)
		cli_need(NULL);
	return messages.status;
}
