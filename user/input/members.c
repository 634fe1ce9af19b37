// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "input/members.h"
#include "util/array.h"
#include "util/util.h"

#define GROWING_SECONDS 10

int members_fail(const struct members *members, struct series_failure failure)
{
	if (members->observer->failed)
		members->observer->failed(members->observer, &failure);
	return failure.error;
}

static int fail_file(const struct members *members, const char *path, int err)
{
	return members_fail(members, (struct series_failure){ SERIES_FILE_FAILED, err, path });
}

int members_skip(const struct members *members, const char *path, enum series_skip why)
{
	members->state->skipped_files += why != SERIES_SKIP_UNBEGUN;
	if (members->observer->skipped)
		members->observer->skipped(members->observer, path, why);
	return 0;
}

int member_open(const struct member *member)
{
	int fd = member->is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) :
				    open(member->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	return fd < 0 ? -errno : fd;
}

bool member_is_growing(const struct member *member)
{
	return member->listed && time(NULL) - member->changed < GROWING_SECONDS;
}

static bool is_collectors(const char *path)
{
	return !fnmatch("capture-[0-9]*-[0-9]*T[0-9]*Z.ptwho", basename(path), 0);
}

static bool is_compressed(int fd)
{
	uint8_t bytes[16];
	ssize_t size = pread(fd, bytes, sizeof(bytes), 0);
	const struct foreign_format *format = size > 0 ? foreign_format_of(bytes, size) : NULL;

	return format && format->compressed;
}

static int append(struct members *members, struct member member)
{
	if (array_reserve(&members->at, &members->capacity, members->count + 1))
		return -ENOMEM;
	member.path = strdup(member.path);
	if (!member.path)
		return -ENOMEM;
	members->at[members->count++] = member;
	return 0;
}

static int add_capture(struct members *members, struct member member, int fd, uint64_t begin,
		       uint64_t end)
{
	int err = capture_extent(fd, begin, end, &member.extent);

	if (!err)
		return append(members, member);
	if (err == -ENODATA && member_is_growing(&member))
		return 0;
	if (err == -ENODATA || (member.listed && err == -EBADMSG))
		return members_skip(members, member.path, SERIES_SKIP_UNREADABLE);
	if (err == -EBADMSG)
		return members_fail(
			members, (struct series_failure){ SERIES_NOT_A_CAPTURE, err, member.path });
	return fail_file(members, member.path, err);
}

static int add_captures(struct members *members, struct member member, int fd)
{
	uint64_t begin = 0, size;
	struct stat status;
	int err;

	if (fstat(fd, &status))
		return fail_file(members, member.path, -errno);
	if (member.listed && !S_ISREG(status.st_mode))
		return members_skip(members, member.path, SERIES_SKIP_UNREADABLE);
	if (member.listed && is_compressed(fd))
		return members_skip(members, member.path, SERIES_SKIP_COMPRESSED);
	if (!S_ISREG(status.st_mode) || is_compressed(fd))
		return members_fail(members, (struct series_failure){ SERIES_NOT_A_CAPTURE,
								      -EBADMSG, member.path });

	member.changed = status.st_mtime;
	size = status.st_size;
	if (!size && member.listed)
		return append(members, member); /* drop_empty_files() judges it */
	do {
		/* Looking for joints takes a read for each chunk, and a collector makes none. */
		uint64_t end = is_collectors(member.path) ? size : capture_end(fd, begin, size);

		err = add_capture(members, member, fd, begin, end);
		begin = end;
	} while (!err && begin < size);
	return err;
}

static int add_file(struct members *members, const char *path, bool listed)
{
	struct member member = { (char *)path, .is_stdin = path == series_stdin, .listed = listed };
	int fd = member_open(&member), err;

	if (fd < 0)
		return listed && fd == -ENOENT ? 0 : fail_file(members, path, fd);
	err = add_captures(members, member, fd);
	close(fd);
	return err;
}

/* Whether @path, such as a.ptwho.gz, is compressed and has no unpacked copy beside it. */
static bool is_packed_away(char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char *suffix = strrchr(path, '.');
	bool result;

	if (fd < 0)
		return false;
	*suffix = '\0';
	result = is_compressed(fd) && access(path, F_OK);
	*suffix = '.';
	close(fd);
	return result;
}

static int add_listed_file(struct members *members, const char *folder, const char *name)
{
	char *path;
	int err = 0;

	if (asprintf(&path, "%s/%s", folder, name) < 0)
		return -ENOMEM;
	if (!fnmatch("*.ptwho", name, FNM_PERIOD))
		err = add_file(members, path, true);
	else if (!fnmatch("*.ptwho.*", name, FNM_PERIOD) && is_packed_away(path))
		err = members_skip(members, path, SERIES_SKIP_COMPRESSED);
	free(path);
	return err;
}

static int add_path(struct members *members, const char *path)
{
	struct dirent *entry;
	DIR *folder;
	int err = 0;

	if (path == series_stdin)
		return add_file(members, path, false);
	folder = opendir(path);
	if (!folder && errno == ENOTDIR)
		return add_file(members, path, false);
	if (!folder)
		return fail_file(members, path, -errno);
	while (!err && (entry = readdir(folder)))
		err = add_listed_file(members, path, entry->d_name);
	closedir(folder);
	return err;
}

/*
 * A recorder that is killed before its first write leaves an empty file, which is the newest until
 * a collector starts again. Any other empty file has lost what it held.
 */
static void drop_empty_files(struct members *members)
{
	time_t newest = 0;
	size_t kept = 0;

	for (size_t i = 0; i < members->count; i++) {
		if (members->at[i].extent.end && members->at[i].changed > newest)
			newest = members->at[i].changed;
	}
	for (size_t i = 0; i < members->count; i++) {
		struct member member = members->at[i];
		bool unbegun = member.changed >= newest || is_collectors(member.path);

		if (member.extent.end) {
			members->at[kept++] = member;
			continue;
		}
		if (!member_is_growing(&member))
			members_skip(members, member.path,
				     unbegun ? SERIES_SKIP_UNBEGUN : SERIES_SKIP_UNREADABLE);
		free(member.path);
	}
	members->count = kept;
}

static int compare_boots(const struct member *a, const struct member *b)
{
	return memcmp(a->extent.host.boot_id, b->extent.host.boot_id,
		      sizeof(a->extent.host.boot_id));
}

static int compare_members(const void *left, const void *right)
{
	const struct member *a = left, *b = right;

	if (a->boot_date != b->boot_date)
		return a->boot_date < b->boot_date ? -1 : 1;
	if (compare_boots(a, b))
		return compare_boots(a, b);
	if (member_first(a) != member_first(b))
		return member_first(a) < member_first(b) ? -1 : 1;
	return strcmp(a->path, b->path);
}

/*
 * Boots can be compared only by the wall clock. It is often wrong until NTP has set it, so each
 * boot is dated by its last offset. The members must be grouped by their boots.
 */
static void date_boots(struct members *members)
{
	struct member *end = members->at + members->count, *next;

	for (struct member *first = members->at; first < end; first = next) {
		struct clock_reading last = {};

		for (next = first; next < end && !compare_boots(first, next); next++) {
			if (next->extent.last_clock.time >= last.time)
				last = next->extent.last_clock;
		}
		for (struct member *member = first; member < next; member++) {
			member->boot_offset = last.offset;
			member->boot_date = member_first(first) + last.offset;
		}
	}
}

static void shift_boots(struct members *members)
{
	uint64_t newest = member_last(members->at);

	for (size_t i = 1; i < members->count; i++) {
		struct member *member = &members->at[i], *before = member - 1;
		uint64_t begins = member->extent.host_time;

		member->shift = before->shift + member->boot_offset - before->boot_offset;
		/* Boots do not overlap, whatever their wall clocks say. */
		if (compare_boots(before, member) &&
		    (int64_t)(begins + member->shift - newest) <= 0)
			member->shift = newest + 1 - begins;
		newest = max_u64(newest, member_last(member));
	}
}

int members_find(struct members *members, const char *const *paths, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		int err = add_path(members, paths[i]);

		if (err)
			return err;
	}
	drop_empty_files(members);
	if (!members->count)
		return members_fail(members,
				    (struct series_failure){ SERIES_NO_CAPTURE, -ENODATA });

	/* While no boot has a date, this groups the members by their boots. */
	qsort(members->at, members->count, sizeof(*members->at), compare_members);
	date_boots(members);
	qsort(members->at, members->count, sizeof(*members->at), compare_members);
	shift_boots(members);
	return 0;
}

void members_done(struct members *members)
{
	for (size_t i = 0; i < members->count; i++)
		free(members->at[i].path);
	free(members->at);
}
