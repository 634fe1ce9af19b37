// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "capture/format.h"
#include "service/capture_dir.h"
#include "service/snapshot_dir.h"
#include "util/array.h"
#include "util/util.h"

#define DATED_PATTERN "snapshot-+([0-9])T+([0-9])Z?(-+([0-9])).ptwho"

struct triggered_file {
	uint64_t written, bytes;
	char name[NAME_MAX + 1];
};

struct listing {
	const struct snapshot_place *place;
	int directory;
	struct triggered_file *files;
	size_t count, capacity;
	uint64_t bytes;
	uint64_t last_number; /* of the triggered files that are named STEM.N */
};

static bool has_our_name(const struct snapshot_place *place, const char *name)
{
	size_t length = strlen(place->stem);

	if (!length)
		return !fnmatch(DATED_PATTERN, name, FNM_EXTMATCH);
	return !strncmp(name, place->stem, length) &&
	       !fnmatch(".+([0-9])", name + length, FNM_EXTMATCH);
}

static bool is_triggered(int directory, const char *name)
{
	int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct chunk_header chunk;
	uint8_t bytes[sizeof(chunk)];
	ssize_t size;

	if (fd < 0)
		return false;
	size = pread(fd, bytes, sizeof(bytes), sizeof(struct capture_header));
	close(fd);
	return size > 0 && chunk_parse(bytes, size, &chunk) && chunk.flags & CHUNK_TRIGGERED;
}

static int consider(void *context, const char *name)
{
	struct listing *listing = context;
	const char *stem = listing->place->stem;
	struct triggered_file *file;
	struct stat status;

	if (!has_our_name(listing->place, name) ||
	    !is_own_file(listing->directory, name, &status) ||
	    !is_triggered(listing->directory, name))
		return 0;
	if (array_reserve(&listing->files, &listing->capacity, listing->count + 1))
		return -ENOMEM;
	file = &listing->files[listing->count++];
	file->written = status.st_mtim.tv_sec * NSEC_PER_SEC + status.st_mtim.tv_nsec;
	file->bytes = status.st_size;
	snprintf(file->name, sizeof(file->name), "%s", name);
	listing->bytes += file->bytes;
	if (*stem)
		listing->last_number =
			max_u64(listing->last_number, strtoul(name + strlen(stem) + 1, NULL, 10));
	return 0;
}

/* A file system's clock is coarse, so the names decide a tie. */
static int compare_ages(const void *left, const void *right)
{
	const struct triggered_file *a = left, *b = right;

	if (a->written != b->written)
		return a->written < b->written ? -1 : 1;
	return strverscmp(a->name, b->name);
}

static int make_room(struct listing *listing, uint64_t bytes, const struct snapshot_limits *limits)
{
	uint64_t for_disk = disk_shortage(listing->directory, limits->free_bytes + bytes);
	uint64_t bytes_to_keep = limits->budget - min_u64(limits->budget, bytes);

	if (for_disk > listing->bytes)
		return CAPTURE_DIR_BELOW_FLOOR;
	bytes_to_keep = min_u64(bytes_to_keep, listing->bytes - for_disk);
	if (listing->count)
		qsort(listing->files, listing->count, sizeof(*listing->files), compare_ages);
	for (size_t i = 0; listing->bytes > bytes_to_keep; i++) {
		if (unlinkat(listing->directory, listing->files[i].name, 0) && errno != ENOENT)
			return -errno;
		listing->bytes -= listing->files[i].bytes;
	}
	return 0;
}

/* Returns a descriptor or a negative errno. Numbers go on, so a deleted name is not used again. */
static int create_file(const struct listing *listing, const struct snapshot *snapshot,
		       char name[PATH_MAX / 2])
{
	uint64_t end = snapshot->batches[snapshot->count - 1]->time;
	struct file_date date = file_date((int64_t)(end + snapshot->host.realtime_offset));
	const char *stem = listing->place->stem;

	for (uint64_t nth = listing->last_number + 1;; nth++) {
		int fd;

		if (*stem)
			snprintf(name, PATH_MAX / 2, "%s.%" PRIu64, stem, nth);
		else if (nth > 1)
			snprintf(name, PATH_MAX / 2, "snapshot-%s-%" PRIu64 ".ptwho", date.text,
				 nth);
		else
			snprintf(name, PATH_MAX / 2, "snapshot-%s.ptwho", date.text);
		fd = openat(listing->directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			    0600);
		if (fd >= 0 || errno != EEXIST)
			return fd >= 0 ? fd : -errno;
	}
}

static int save(struct listing *listing, const struct snapshot *snapshot,
		const struct snapshot_limits *limits, struct snapshot_file *ret)
{
	const char *directory = listing->place->directory;
	int fd, err = for_each_name(listing->directory, consider, listing);
	char name[PATH_MAX / 2];

	if (err)
		return err;
	/* Create it first, so that nothing is deleted for a file that cannot be made. */
	fd = create_file(listing, snapshot, name);
	if (fd < 0)
		return fd;
	if (limits)
		err = make_room(listing, snapshot_bytes(snapshot), limits);
	if (!err)
		err = snapshot_write(snapshot, fd, ret);
	if (!err && fdatasync(fd))
		err = -errno;
	close(fd);
	if (err)
		(void)unlinkat(listing->directory, name, 0);
	else if (!strcmp(directory, "."))
		snprintf(ret->path, sizeof(ret->path), "%s", name);
	else
		snprintf(ret->path, sizeof(ret->path), "%s/%s", directory, name);
	return err;
}

int snapshot_dir_save(const struct snapshot_place *place, const struct snapshot *snapshot,
		      const struct snapshot_limits *limits, struct snapshot_file *ret)
{
	struct listing listing = { place, open_own_directory(place->directory) };
	int err;

	if (listing.directory < 0)
		return listing.directory;
	err = save(&listing, snapshot, limits, ret);
	close(listing.directory);
	free(listing.files);
	return err;
}
