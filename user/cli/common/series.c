// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "capture/index.h"
#include "cli/common/series.h"
#include "record/splice.h"
#include "util/array.h"
#include "util/date.h"
#include "util/util.h"

/* A directory's newest file that changed this lately is taken to be still open, not cut. */
#define GROWING_SECONDS 10

struct member {
	char *path;
	struct capture_extent extent;
	bool listed; /* found in a directory, so a collector may be writing or deleting it */
	time_t changed;
	uint64_t size;
};

struct series {
	struct input *input;
	struct member *members;
	size_t count, capacity;
};

/* Files of different boots can be compared only by the wall clock. */
static uint64_t to_date(const struct member *member, uint64_t time)
{
	return time + member->extent.host.realtime_offset;
}

static bool same_boot(const struct member *a, const struct member *b)
{
	return !memcmp(a->extent.host.boot_id, b->extent.host.boot_id,
		       sizeof(a->extent.host.boot_id));
}

static int measure(const char *path, struct member *member)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat status = {};
	int err = fd < 0 || fstat(fd, &status) ? -errno : 0;

	if (!err)
		err = S_ISREG(status.st_mode) ? capture_extent(fd, &member->extent) : -EBADMSG;
	member->changed = status.st_mtime;
	member->size = status.st_size;
	if (fd >= 0)
		close(fd);
	return err;
}

static bool is_growing(const struct member *member)
{
	return member->listed && time(NULL) - member->changed < GROWING_SECONDS;
}

static int add_file(struct series *series, const char *path, bool listed)
{
	struct member member = { .listed = listed };
	int err = measure(path, &member);

	if (listed && (err == -ENOENT || (err == -ENODATA && is_growing(&member))))
		return 0;
	if (err == -ENODATA || (listed && err == -EBADMSG)) {
		cli_warning("%s holds no readable trace, and is left out", path);
		series->input->lossy = true;
		return 0;
	}
	if (err == -EBADMSG)
		return cli_error(
			"%s is not a capture file, and only those can be joined; read it by itself",
			path);
	if (err)
		return input_explain(series->input, path, err);

	if (array_reserve(&series->members, &series->capacity, series->count + 1))
		cli_need(NULL);
	member.path = cli_need(strdup(path));
	series->members[series->count++] = member;
	return 0;
}

static int add_operand(struct series *series, const char *path)
{
	DIR *folder = opendir(path);
	struct dirent *entry;
	int status = 0;

	if (!folder)
		return errno == ENOTDIR ? add_file(series, path, false) :
					  input_explain(series->input, path, -errno);
	while (!status && (entry = readdir(folder))) {
		char *inside = NULL;

		if (fnmatch("*.ptwho", entry->d_name, FNM_PERIOD))
			continue;
		if (asprintf(&inside, "%s/%s", path, entry->d_name) < 0)
			cli_need(NULL);
		status = add_file(series, inside, true);
		free(inside);
	}
	closedir(folder);
	return status;
}

static int compare_members(const void *left, const void *right)
{
	const struct member *a = left, *b = right;
	uint64_t first = a->extent.first, second = b->extent.first;

	if (!same_boot(a, b)) {
		first = to_date(a, first);
		second = to_date(b, second);
	}
	return first != second ? (first < second ? -1 : 1) : strcmp(a->path, b->path);
}

/* Resolves the selection into dates, by the clock of the first file. */
static int select_dates(const struct series *series, uint64_t *ret_from, uint64_t *ret_to)
{
	const struct member *first = &series->members[0];
	struct selection *selection = &series->input->selection;
	uint64_t offset = first->extent.host.realtime_offset, last = 0;

	for (size_t i = 0; i < series->count; i++)
		last = max_u64(last, to_date(&series->members[i], series->members[i].extent.last));
	if (selection_resolve(selection, &first->extent.host, first->extent.first, last - offset))
		return input_explain(series->input, input_name(series->input), -EDOM);

	*ret_from = selection->from.kind ? selection->start + offset : 0;
	*ret_to = selection->to.kind ? selection->end + offset : UINT64_MAX;
	if (*ret_from <= last && *ret_to > to_date(first, first->extent.first))
		return 0;
	return cli_error("%s covers %s to %s, and --from and --to select none of that",
			 input_name(series->input),
			 format_date((int64_t)to_date(first, first->extent.first)).text,
			 format_date((int64_t)last).text);
}

/* The output is on the clock of the first file that is read, which may be of a later boot. */
static void move_selection(struct selection *selection, const struct member *oldest,
			   const struct member *first_read)
{
	uint64_t shift = to_date(oldest, 0) - to_date(first_read, 0);

	if (same_boot(oldest, first_read) && selection->from.kind != MOMENT_DATE)
		return;
	selection->origin += shift;
	if (selection->to.kind)
		selection->end += shift;
	/* It may lie before that boot. */
	if ((int64_t)(selection->start += shift) < 0)
		selection->start = 0;
}

static int read_member(struct series *series, const struct member *member, uint64_t from,
		       struct record_sink *sink, bool *ret_enough)
{
	struct input *input = series->input;
	struct window window = { .fd = open(member->path, O_RDONLY | O_CLOEXEC) };
	struct capture_state state = {};
	int err;

	if (window.fd < 0 && errno == ENOENT && member->listed) {
		cli_warning("%s was deleted before it could be read", member->path);
		input->lossy = true;
		return 0;
	}
	if (window.fd < 0)
		return input_explain(input, member->path, -errno);

	progress_follow(&input->progress, window.fd);
	if (from > to_date(member, member->extent.first))
		window.offset = capture_find(window.fd, from - member->extent.host.realtime_offset);
	err = lseek(window.fd, (off_t)window.offset, SEEK_SET) < 0 ?
		      -errno :
		      capture_read(&window, sink, &state);
	input->state.bytes += window.offset;
	window_done(&window);
	close(window.fd);

	*ret_enough = err == SINK_HAS_ENOUGH;
	if (*ret_enough || (is_growing(member) && member == &series->members[series->count - 1]))
		state.ended = true;
	capture_state_add(&input->state.capture, &state);
	if (err && !*ret_enough)
		return input_explain(input, member->path, err);
	input_warn_of_damage(input, member->path, &state);
	return 0;
}

static bool overlaps(const struct member *member, uint64_t from, uint64_t to)
{
	return to_date(member, member->extent.last) >= from &&
	       to_date(member, member->extent.first) < to;
}

static int read_members(struct series *series, struct record_sink *sink)
{
	struct input *input = series->input;
	bool begun = false, enough = false;
	struct splice *splice;
	uint64_t from = 0, to = 0;
	int status = select_dates(series, &from, &to);

	if (status)
		return status;
	for (size_t i = 0; i < series->count; i++) {
		if (overlaps(&series->members[i], from, to))
			input->progress.total += series->members[i].size;
	}
	splice = cli_need(splice_new(sink));
	for (size_t i = 0; i < series->count && !status && !enough; i++) {
		const struct member *member = &series->members[i];

		if (!overlaps(member, from, to))
			continue;
		if (!begun)
			move_selection(&input->selection, &series->members[0], member);
		begun = true;
		status = read_member(series, member, from, &splice->sink, &enough);
	}
	input->state.repeated_bytes = splice->repeated_bytes;
	free(splice);
	if (!status && !begun)
		return cli_error("nothing was recorded between --from and --to; widen the range");
	return status;
}

int series_run(struct input *input, struct record_sink *sink)
{
	struct series series = { .input = input };
	int status = 0;

	input->state = (struct input_state){ .format = INPUT_CAPTURE, .capture.ended = true };
	for (int i = 0; i < input->path_count && !status; i++)
		status = add_operand(&series, input->paths[i]);

	if (!status && !series.count)
		status = cli_error(
			"%s holds no capture; name files that end in .ptwho, or their directory",
			input_name(input));
	if (!status && series.count) {
		qsort(series.members, series.count, sizeof(*series.members), compare_members);
		status = read_members(&series, sink);
	}

	for (size_t i = 0; i < series.count; i++)
		free(series.members[i].path);
	free(series.members);
	return status;
}

bool series_is_needed(const struct input *input)
{
	const struct selection *selection = &input->selection;
	struct member member = {};
	struct stat status;

	if (input->path_count > 1)
		return true;
	if (!strcmp(input->path, "-") || stat(input->path, &status))
		return false;
	return S_ISDIR(status.st_mode) ||
	       (S_ISREG(status.st_mode) && (selection->from.kind || selection->to.kind) &&
		!measure(input->path, &member));
}
