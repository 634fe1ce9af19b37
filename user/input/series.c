// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "input/members.h"
#include "record/splice.h"
#include "util/util.h"

const char series_stdin[] = "standard input";

struct series {
	struct members members;
	struct selection *selection;
	struct wall_clock *clock;
	uint64_t from, to; /* the selected time, on the oldest boot's clock */
};

static int fail(const struct series *series, struct series_failure failure)
{
	return members_fail(&series->members, failure);
}

static int fail_file(const struct series *series, const struct member *member, int err)
{
	return fail(series, (struct series_failure){ SERIES_FILE_FAILED, err, member->path });
}

static int find_steps(const struct series *series, const struct member *member)
{
	int fd = member_open(member), err;

	/* read_member() tells of a file that was deleted, if it is wanted. */
	if (fd < 0)
		return fd == -ENOENT && member->listed ? 0 : fd;
	err = capture_find_steps(fd, &member->extent, series->clock);
	close(fd);
	return err;
}

/* Only a selection by date needs to know where in a file the wall clock was set. */
static int follow_wall_clock(const struct series *series)
{
	for (size_t i = 0; i < series->members.count; i++) {
		const struct member *member = &series->members.at[i];
		int err = 0;

		series->clock->base = member->shift;
		wall_clock_note(series->clock, member->extent.first_clock);
		if (selection_has_date(series->selection))
			err = find_steps(series, member);
		if (err)
			return fail_file(series, member, err);
		wall_clock_note(series->clock, member->extent.last_clock);
	}
	series->clock->base = 0;
	return 0;
}

static uint64_t date_at(const struct series *series, uint64_t time)
{
	return time + wall_clock_offset(series->clock, time, 0);
}

static int select_time(struct series *series)
{
	const struct member *oldest = series->members.at;
	struct selection *selection = series->selection;
	uint64_t first = member_first(oldest), last = 0;
	int err = follow_wall_clock(series);

	if (err)
		return err;
	for (size_t i = 0; i < series->members.count; i++)
		last = max_u64(last, member_last(&series->members.at[i]));
	if (selection_resolve(selection, &oldest->extent.host, first, last, series->clock))
		return fail(series, (struct series_failure){ SERIES_BAD_RANGE, -EDOM });

	series->from = selection->start;
	series->to = selection->end;
	if (series->from <= last && series->to > first)
		return 0;
	return fail(series,
		    (struct series_failure){ SERIES_RANGE_OUTSIDE, -ERANGE, NULL,
					     date_at(series, first), date_at(series, last) });
}

/* Output is on the clock of the first member that is read, which may be from a later boot. */
static void adopt_clock(const struct series *series, const struct member *member)
{
	struct selection *selection = series->selection;

	selection->origin -= member->shift;
	if (selection->to.kind)
		selection->end -= member->shift;
	/* The range may begin before that boot, where its clock would be negative. */
	selection->start -= member->shift;
	if ((int64_t)selection->start < 0)
		selection->start = 0;

	series->clock->base = member->shift;
	wall_clock_rewind(series->clock, member->extent.first_clock.time);
}

static int read_member(struct series *series, const struct member *member, struct splice *splice,
		       bool *ret_enough)
{
	const struct capture_extent *extent = &member->extent;
	struct members *members = &series->members;
	struct series_observer *observer = members->observer;
	uint64_t from = series->from - min_u64(series->from, series->selection->margin);
	uint64_t begin = extent->begin;
	struct capture_state state = {};
	int fd = member_open(member), err;

	if (fd == -ENOENT && member->listed)
		return members_skip(members, member->path, SERIES_SKIP_DELETED);
	if (fd < 0)
		return fail_file(series, member, fd);

	if (observer->opened)
		observer->opened(observer, fd, extent->begin, extent->end);
	if (from > member_first(member))
		begin = capture_find(fd, extent, from - member->shift);
	splice_place(splice, &extent->host, member->shift - series->clock->base);
	err = capture_read_range(fd, begin, extent->end, &splice->sink, &state);
	members->state->bytes += lseek(fd, 0, SEEK_CUR) - extent->begin;
	close(fd);

	*ret_enough = err == SINK_HAS_ENOUGH;
	if (*ret_enough ||
	    (member_is_growing(member) && member == &members->at[members->count - 1]))
		state.ended = true;
	capture_state_add(&members->state->capture, &state);
	if (err && !*ret_enough)
		return fail_file(series, member, err);
	if (observer->finished)
		observer->finished(observer, member->path, &state);
	return 0;
}

static bool overlaps(const struct member *member, uint64_t from, uint64_t to)
{
	return member_last(member) >= from && member_first(member) < to;
}

static void tell_plan(const struct series *series)
{
	const struct members *members = &series->members;
	uint64_t bytes = 0;

	for (size_t i = 0; i < members->count; i++) {
		if (overlaps(&members->at[i], series->from, series->to))
			bytes += members->at[i].extent.end - members->at[i].extent.begin;
	}
	if (members->observer->planned)
		members->observer->planned(members->observer, bytes);
}

static int read_members(struct series *series, struct record_sink *sink)
{
	uint64_t beyond = max_u64(series->to, series->to + series->selection->margin);
	struct splice *splice = splice_new(sink);
	bool begun = false, enough = false;
	int err = 0;

	if (!splice)
		return -ENOMEM;
	tell_plan(series);
	for (size_t i = 0; i < series->members.count && !err && !enough; i++) {
		const struct member *member = &series->members.at[i];

		if (!overlaps(member, series->from, begun ? beyond : series->to))
			continue;
		if (!begun)
			adopt_clock(series, member);
		begun = true;
		err = read_member(series, member, splice, &enough);
	}
	series->members.state->repeated_bytes = splice->repeated_bytes;
	splice_free(splice);
	if (!begun)
		return fail(series, (struct series_failure){ SERIES_RANGE_UNRECORDED, -ERANGE });
	return err;
}

/* The analysis resolves the selection of a perf recording, as it does for a single perf.data. */
static int read_perf_files(const struct members *members, const char *const *paths, size_t count,
			   struct record_sink *sink)
{
	struct perf_state *perf = &members->state->perf;
	int err;

	members->state->format = INPUT_PERF;
	err = perf_read_paths(paths, count, sink, perf);
	if (!err || err == SINK_HAS_ENOUGH)
		return 0;
	return members_fail(
		members,
		(struct series_failure){ err == -EBADMSG ? SERIES_NOT_OF_PERF : SERIES_FILE_FAILED,
					 err, *perf->path ? perf->path : NULL });
}

static int read_captures(struct series *series, const char *const *paths, size_t count,
			 struct record_sink *sink)
{
	int err = members_find(&series->members, paths, count);

	if (!err)
		err = select_time(series);
	if (!err)
		err = read_members(series, sink);
	members_done(&series->members);
	return err;
}

int series_read(const char *const *paths, size_t count, struct selection *selection,
		struct wall_clock *clock, struct series_observer *observer,
		struct record_sink *sink, struct input_state *state)
{
	struct wall_clock *own_clock = clock ? NULL : calloc(1, sizeof(*clock));
	struct series_observer nobody = {};
	struct series series = { { observer ?: &nobody, state }, selection, clock ?: own_clock };
	int err;

	*state = (struct input_state){ .format = INPUT_CAPTURE, .capture.ended = true };
	if (!series.clock)
		return -ENOMEM;
	if (count && paths[0] != series_stdin && perf_detect_path(paths[0]))
		err = read_perf_files(&series.members, paths, count, sink);
	else
		err = read_captures(&series, paths, count, sink);
	free(own_clock);
	return err;
}

static bool file_needs_series(int fd, uint64_t size, const struct selection *selection)
{
	struct capture_extent extent;

	if (capture_check(fd, 0, size))
		return false;
	if (capture_end(fd, 0, size) < size)
		return true;
	return (selection->from.kind || selection->to.kind) &&
	       !capture_extent(fd, 0, size, &extent);
}

bool series_is_needed(const char *path, const struct selection *selection)
{
	struct member member = { (char *)path, .is_stdin = path == series_stdin };
	struct stat status;
	bool needed;
	int fd;

	if (member.is_stdin ? fstat(STDIN_FILENO, &status) : stat(path, &status))
		return false;
	if (!S_ISREG(status.st_mode))
		return S_ISDIR(status.st_mode) && !member.is_stdin;
	/* Whoever gave us standard input may have read a part of it, which is then not for us. */
	if (member.is_stdin && lseek(STDIN_FILENO, 0, SEEK_CUR))
		return false;
	fd = member_open(&member);
	if (fd < 0)
		return false;
	needed = file_needs_series(fd, status.st_size, selection);
	(void)lseek(fd, 0, SEEK_SET);
	close(fd);
	return needed;
}
