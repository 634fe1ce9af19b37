// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "service/capture_dir.h"
#include "util/array.h"
#include "util/util.h"

#define PREFIX	"capture-"
#define DIGITS6 "[0-9][0-9][0-9][0-9][0-9][0-9]"
#define PATTERN PREFIX DIGITS6 "[0-9]+([0-9])-" DIGITS6 "[0-9][0-9]T" DIGITS6 "Z.ptwho"

/* Disk space to keep free for the next chunk. */
#define CHUNK_ROOM (2u << 20)

struct old_file {
	uint64_t number, bytes;
	char name[CAPTURE_DIR_NAME_BYTES];
};

struct listing {
	const struct capture_dir *capture_dir;
	struct old_file *files; /* oldest first */
	size_t count, capacity;
	uint64_t bytes;
	uint64_t last_number;
};

struct file_date file_date(int64_t ns)
{
	time_t seconds = ns > 0 ? (time_t)(ns / NSEC_PER_SEC) : 0;
	struct file_date date;
	struct tm time;

	strftime(date.text, sizeof(date.text), "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &time));
	return date;
}

int open_own_directory(const char *path)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char parent[CONFIG_PATH_BYTES];

	if (fd >= 0 || errno != ENOENT)
		return fd >= 0 ? fd : -errno;
	for (size_t end = 1; end < sizeof(parent) && path[end - 1]; end++) {
		if (path[end] && path[end] != '/')
			continue;
		snprintf(parent, sizeof(parent), "%.*s", (int)end, path);
		if (mkdir(parent, 0700) && errno != EEXIST)
			return -errno;
	}
	fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd >= 0 ? fd : -errno;
}

int for_each_name(int directory, int (*visit)(void *context, const char *name), void *context)
{
	int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), err = 0;
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;

	if (!stream) {
		err = -errno;
		if (fd >= 0)
			close(fd);
		return err;
	}
	while (!err && (entry = readdir(stream)))
		err = visit(context, entry->d_name);
	closedir(stream);
	return err;
}

bool is_own_file(int directory, const char *name, struct stat *ret_status)
{
	return !fstatat(directory, name, ret_status, AT_SYMLINK_NOFOLLOW) &&
	       S_ISREG(ret_status->st_mode) && ret_status->st_uid == geteuid();
}

static int consider(void *context, const char *name)
{
	struct listing *listing = context;
	const struct capture_dir *capture_dir = listing->capture_dir;
	size_t length = strlen(name);
	struct old_file file = {};
	struct stat status;

	if (length >= sizeof(file.name) || fnmatch(PATTERN, name, FNM_EXTMATCH))
		return 0;
	file.number = strtoull(name + strlen(PREFIX), NULL, 10);
	listing->last_number = max_u64(listing->last_number, file.number);
	if (!strcmp(name, capture_dir->name) || !is_own_file(capture_dir->directory, name, &status))
		return 0;

	if (array_reserve(&listing->files, &listing->capacity, listing->count + 1))
		return -ENOMEM;
	memcpy(file.name, name, length);
	file.bytes = status.st_size;
	listing->files[listing->count++] = file;
	listing->bytes += file.bytes;
	return 0;
}

static int compare_files(const void *left, const void *right)
{
	const struct old_file *a = left, *b = right;

	return a->number < b->number ? -1 : a->number > b->number;
}

static int list_old_files(struct listing *listing)
{
	int err = for_each_name(listing->capture_dir->directory, consider, listing);

	if (listing->count)
		qsort(listing->files, listing->count, sizeof(*listing->files), compare_files);
	return err;
}

static uint64_t excess(uint64_t amount, uint64_t limit)
{
	return amount > limit ? amount - limit : 0;
}

uint64_t disk_shortage(int directory, uint64_t free_bytes)
{
	struct statvfs disk;

	if (fstatvfs(directory, &disk) || !disk.f_blocks)
		return 0;
	return excess(free_bytes + CHUNK_ROOM, (uint64_t)disk.f_bavail * disk.f_frsize);
}

/* If deleting all our files would still not free enough of the disk, none is deleted. */
static int delete_oldest(struct capture_dir *capture_dir, const struct archive_config *config,
			 uint64_t file_bytes, const struct listing *listing)
{
	uint64_t for_disk = disk_shortage(capture_dir->directory, config->free_bytes), freed = 0;
	uint64_t wanted = excess(listing->bytes + file_bytes, config->budget_bytes);

	capture_dir->old_bytes = listing->bytes;
	if (for_disk > listing->bytes)
		return CAPTURE_DIR_BELOW_FLOOR;
	for (size_t i = 0; i < listing->count && freed < max_u64(wanted, for_disk); i++) {
		if (unlinkat(capture_dir->directory, listing->files[i].name, 0) && errno != ENOENT)
			return -errno;
		freed += listing->files[i].bytes;
		capture_dir->old_bytes = listing->bytes - freed;
	}
	return 0;
}

static int tidy(struct capture_dir *capture_dir, const struct archive_config *config,
		uint64_t file_bytes, uint64_t *ret_last_number)
{
	struct listing listing = { capture_dir };
	int err = list_old_files(&listing);

	if (!err)
		err = delete_oldest(capture_dir, config, file_bytes, &listing);
	*ret_last_number = listing.last_number;
	free(listing.files);
	return err;
}

int capture_dir_make_room(struct capture_dir *capture_dir, const struct archive_config *config,
			  uint64_t file_bytes)
{
	uint64_t last_number;

	if (capture_dir->old_bytes + file_bytes <= config->budget_bytes &&
	    !disk_shortage(capture_dir->directory, config->free_bytes))
		return 0;
	return tidy(capture_dir, config, file_bytes, &last_number);
}

static int create_file(struct capture_dir *capture_dir, const struct archive_config *config,
		       int64_t date)
{
	uint64_t last_number;
	int err;

	if (flock(capture_dir->directory, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		return CAPTURE_DIR_TAKEN;
	err = tidy(capture_dir, config, config->file_bytes, &last_number);
	if (err)
		return err;
	snprintf(capture_dir->name, sizeof(capture_dir->name), PREFIX "%08" PRIu64 "-%s.ptwho",
		 last_number + 1, file_date(date).text);
	capture_dir->file = openat(capture_dir->directory, capture_dir->name,
				   O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return capture_dir->file < 0 ? -errno : 0;
}

int capture_dir_begin(struct capture_dir *capture_dir, const struct archive_config *config,
		      int64_t date)
{
	int directory = open_own_directory(config->directory), err;

	if (directory < 0)
		return directory;
	capture_dir->directory = directory;
	err = create_file(capture_dir, config, date);
	if (err)
		(void)capture_dir_end(capture_dir, 0);
	return err;
}

int capture_dir_find(const struct capture_dir *capture_dir, const struct archive_config *config)
{
	struct stat opened, named;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", config->directory, capture_dir->name);
	if (fstat(capture_dir->file, &opened) || stat(path, &named) ||
	    opened.st_ino != named.st_ino || opened.st_dev != named.st_dev)
		return CAPTURE_DIR_VANISHED;
	return 0;
}

int capture_dir_end(struct capture_dir *capture_dir, uint64_t sound_bytes)
{
	int err = 0;

	if (capture_dir->file >= 0) {
		if (!sound_bytes)
			(void)unlinkat(capture_dir->directory, capture_dir->name, 0);
		else if (ftruncate(capture_dir->file, (off_t)sound_bytes) ||
			 fdatasync(capture_dir->file))
			err = -errno;
		close(capture_dir->file);
	}
	if (capture_dir->directory >= 0)
		close(capture_dir->directory);
	capture_dir->file = capture_dir->directory = -1;
	capture_dir->name[0] = '\0';
	return err;
}
