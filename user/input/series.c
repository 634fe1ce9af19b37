// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "capture/index.h"
#include "input/series.h"
#include "record/splice.h"
#include "util/array.h"
#include "util/util.h"

/* If a directory's newest file changed this recently, it is still being written, not truncated. */
#define GROWING_SECONDS 10

struct member {
	char *path;
	struct capture_extent extent;
	bool listed; /* found in a directory, so a collector may be writing or deleting it */
	time_t changed;
	uint64_t size;
};

struct series {
	struct selection *selection;
	struct series_observer *observer;
	struct input_state *state;
	struct member *members;
	size_t count, capacity;
};

static int fail(const struct series *series, struct series_failure failure)
{
	if (series->observer->failed)
		series->observer->failed(series->observer, &failure);
	return failure.error;
}

static int fail_file(const struct series *series, const char *path, int err)
{
	return fail(series, (struct series_failure){ SERIES_FILE_FAILED, err, path });
}

static int skip_file(const struct series *series, const char *path, bool deleted)
{
	series->state->skipped_files++;
	if (series->observer->skipped)
		series->observer->skipped(series->observer, path, deleted);
	return 0;
}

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
	if (err == -ENODATA || (listed && err == -EBADMSG))
		return skip_file(series, path, false);
	if (err == -EBADMSG)
		return fail(series, (struct series_failure){ SERIES_NOT_A_CAPTURE, err, path });
	if (err)
		return fail_file(series, path, err);

	if (array_reserve(&series->members, &series->capacity, series->count + 1))
		return -ENOMEM;
	member.path = strdup(path);
	if (!member.path)
		return -ENOMEM;
	series->members[series->count++] = member;
	return 0;
}

static int add_listed_file(struct series *series, const char *folder, const char *name)
{
	char *path;
	int err;

	if (asprintf(&path, "%s/%s", folder, name) < 0)
		return -ENOMEM;
	err = add_file(series, path, true);
	free(path);
	return err;
}

static int add_path(struct series *series, const char *path)
{
	DIR *folder = opendir(path);
	struct dirent *entry;
	int err = 0;

	if (!folder && errno == ENOTDIR)
		return add_file(series, path, false);
	if (!folder)
		return fail_file(series, path, -errno);
	while (!err && (entry = readdir(folder))) {
		if (!fnmatch("*.ptwho", entry->d_name, FNM_PERIOD))
			err = add_listed_file(series, path, entry->d_name);
	}
	closedir(folder);
	return err;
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
	struct selection *selection = series->selection;
	uint64_t offset = first->extent.host.realtime_offset, last = 0;

	for (size_t i = 0; i < series->count; i++)
		last = max_u64(last, to_date(&series->members[i], series->members[i].extent.last));
	if (selection_resolve(selection, &first->extent.host, first->extent.first, last - offset))
		return fail(series, (struct series_failure){ SERIES_BAD_RANGE, -EDOM });

	*ret_from = selection->from.kind ? selection->start + offset : 0;
	*ret_to = selection->to.kind ? selection->end + offset : UINT64_MAX;
	if (*ret_from <= last && *ret_to > to_date(first, first->extent.first))
		return 0;
	return fail(series, (struct series_failure){ SERIES_RANGE_OUTSIDE, -ERANGE, NULL,
						     to_date(first, first->extent.first), last });
}

static uint64_t first_offset_of_boot(const struct series *series, const struct member *member)
{
	const struct member *first = series->members;

	while (!same_boot(first, member))
		first++;
	return to_date(first, 0);
}

/* If @moment is a date: how far the wall clock had been set, within its boot, by that @date. */
static uint64_t clock_step(const struct series *series, const struct moment *moment, uint64_t date)
{
	const struct member *member = series->members, *last = &member[series->count - 1];

	if (moment->kind != MOMENT_DATE)
		return 0;
	while (member < last && to_date(member, member->extent.last) < date)
		member++;
	return to_date(member, 0) - first_offset_of_boot(series, member);
}

/*
 * The selection was resolved on the oldest file's clock. Output uses the clock of the first file
 * that is read, which may be from a later boot, so the selection is converted to that clock. Its
 * offset from the wall clock is @offset.
 */
static void move_selection(const struct series *series, uint64_t offset, uint64_t from, uint64_t to)
{
	struct selection *selection = series->selection;
	uint64_t shift = to_date(&series->members[0], 0) - offset;

	selection->origin += shift;
	if (selection->to.kind)
		selection->end += shift - clock_step(series, &selection->to, to);
	selection->start += shift - clock_step(series, &selection->from, from);
	/* The range may begin before that boot, where its clock would be negative. */
	if ((int64_t)selection->start < 0)
		selection->start = 0;
}

static int read_member(struct series *series, const struct member *member, uint64_t from,
		       struct record_sink *sink, bool *ret_enough)
{
	struct series_observer *observer = series->observer;
	struct window window = { .fd = open(member->path, O_RDONLY | O_CLOEXEC) };
	struct capture_state state = {};
	int err;

	if (window.fd < 0 && errno == ENOENT && member->listed)
		return skip_file(series, member->path, true);
	if (window.fd < 0)
		return fail_file(series, member->path, -errno);

	if (observer->opened)
		observer->opened(observer, window.fd, &member->extent.host);
	from -= min_u64(from, series->selection->margin);
	if (from > to_date(member, member->extent.first))
		window.offset = capture_find(window.fd, from - member->extent.host.realtime_offset);
	if (lseek(window.fd, (off_t)window.offset, SEEK_SET) < 0)
		err = -errno;
	else
		err = capture_read(&window, sink, &state);
	series->state->bytes += window.offset;
	window_done(&window);
	close(window.fd);

	*ret_enough = err == SINK_HAS_ENOUGH;
	if (*ret_enough || (is_growing(member) && member == &series->members[series->count - 1]))
		state.ended = true;
	capture_state_add(&series->state->capture, &state);
	if (err && !*ret_enough)
		return fail_file(series, member->path, err);
	if (observer->finished)
		observer->finished(observer, member->path, &state);
	return 0;
}

static bool overlaps(const struct member *member, uint64_t from, uint64_t to)
{
	return to_date(member, member->extent.last) >= from &&
	       to_date(member, member->extent.first) < to;
}

static int read_members(struct series *series, struct record_sink *sink)
{
	bool begun = false, enough = false;
	uint64_t from = 0, to = 0, bytes = 0;
	struct splice *splice;
	int err;

	qsort(series->members, series->count, sizeof(*series->members), compare_members);
	err = select_dates(series, &from, &to);
	if (err)
		return err;
	for (size_t i = 0; i < series->count; i++) {
		if (overlaps(&series->members[i], from, to))
			bytes += series->members[i].size;
	}
	if (series->observer->planned)
		series->observer->planned(series->observer, bytes);

	splice = splice_new(sink);
	if (!splice)
		return -ENOMEM;
	for (size_t i = 0; i < series->count && !err && !enough; i++) {
		const struct member *member = &series->members[i];

		if (!overlaps(member, from,
			      begun ? max_u64(to, to + series->selection->margin) : to))
			continue;
		if (!begun) {
			splice->first_offset = (int64_t)first_offset_of_boot(series, member);
			move_selection(series, splice->first_offset, from, to);
		}
		begun = true;
		err = read_member(series, member, from, &splice->sink, &enough);
	}
	series->state->repeated_bytes = splice->repeated_bytes;
	splice_free(splice);
	if (!begun)
		return fail(series, (struct series_failure){ SERIES_RANGE_UNRECORDED, -ERANGE });
	return err;
}

int series_read(const char *const *paths, size_t count, struct selection *selection,
		struct series_observer *observer, struct record_sink *sink,
		struct input_state *state)
{
	struct series_observer nobody = {};
	struct series series = { selection, observer ?: &nobody, state };
	int err = 0;

	*state = (struct input_state){ .format = INPUT_CAPTURE, .capture.ended = true };
	for (size_t i = 0; i < count && !err; i++)
		err = add_path(&series, paths[i]);

	if (!err && series.count)
		err = read_members(&series, sink);
	else if (!err)
		err = fail(&series, (struct series_failure){ SERIES_NO_CAPTURE, -ENODATA });

	for (size_t i = 0; i < series.count; i++)
		free(series.members[i].path);
	free(series.members);
	return err;
}

bool series_is_needed(const char *path, const struct selection *selection)
{
	struct member member = {};
	struct stat status;

	if (stat(path, &status))
		return false;
	return S_ISDIR(status.st_mode) ||
	       (S_ISREG(status.st_mode) && (selection->from.kind || selection->to.kind) &&
		!measure(path, &member));
}
