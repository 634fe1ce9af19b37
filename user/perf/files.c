// SPDX-License-Identifier: MIT
/* Finds the files of a recording, maps them into memory, and puts them in order. */
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "perf/recording.h"
#include "util/array.h"
#include "util/util.h"

/* What `perf record --kcore` puts in its folder. */
#define KCORE_DATA   "data"
#define KCORE_KERNEL "kcore_dir"

/* --switch-output adds the time of day to each name, down to hundredths of a second. */
#define ROTATED_NAMES \
	"*.2[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]"

/* What is the same in all files of a recording. The kernel never gives two events one id. */
struct fingerprint {
	struct perf_pt_info info;
	struct perf_event_attr first_attr;
	uint64_t first_id;
};

bool perf_detect(const struct window *input)
{
	static const char *const magics[] = { PERF_MAGIC, "2ELIFREP", "PERFFILE" };

	for (size_t i = 0; i < ARRAY_SIZE(magics) && input->size >= PERF_MAGIC_BYTES; i++) {
		if (!memcmp(input->bytes, magics[i], PERF_MAGIC_BYTES))
			return true;
	}
	return false;
}

static int map_file(struct recording *recording, int fd, size_t size, const char *path)
{
	struct perf_file file = { .size = size };

	if (array_reserve(&recording->files, &recording->file_room, recording->file_count + 1))
		return -ENOMEM;
	file.bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (file.bytes == MAP_FAILED)
		return -errno;
	file.path = path ? strdup(path) : NULL;
	recording->files[recording->file_count++] = file;
	return path && !file.path ? -ENOMEM : 0;
}

static int spool(struct recording *recording, struct window *input)
{
	int fd = open_scratch_file(), err = fd < 0 ? fd : window_copy(input, fd);
	bool stored = fd >= 0 && !(err && input->size);

	if (!err)
		err = map_file(recording, fd, input->offset, NULL);
	if (fd >= 0)
		close(fd);
	if (stored)
		return err;
	return perf_refuse(
		recording,
		"it comes through a pipe, and its temporary copy cannot be written; set TMPDIR to a folder with room, or save it to a file first");
}

int perf_load_input(struct recording *recording, struct window *input)
{
	struct stat file;

	if (fstat(input->fd, &file) || !S_ISREG(file.st_mode) ||
	    lseek(input->fd, 0, SEEK_CUR) != (off_t)input->size)
		return spool(recording, input);
	window_skip(input, input->size);
	input->offset = file.st_size;
	return map_file(recording, input->fd, file.st_size, NULL);
}

/* Returns a descriptor, -EBADMSG if @path is not a perf.data, or another negative errno. */
static int open_file(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	uint8_t magic[PERF_MAGIC_BYTES];

	if (fd < 0)
		return -errno;
	if (pread(fd, magic, sizeof(magic), 0) == sizeof(magic) &&
	    perf_detect(&(struct window){ .bytes = magic, .size = sizeof(magic) }))
		return fd;
	close(fd);
	return -EBADMSG;
}

static int is_in_recording(const struct dirent *entry)
{
	return !strcmp(entry->d_name, KCORE_DATA) ||
	       !fnmatch(ROTATED_NAMES, entry->d_name, FNM_PERIOD);
}

/*
 * Calls @visit for @path, or if that is a folder, for each file that has a name as perf gives them.
 * Stops at the first result that is not 0, and returns it.
 */
static int visit_files(const char *path, int (*visit)(const char *path, void *context),
		       void *context)
{
	struct dirent **entries;
	int count = scandir(path, &entries, is_in_recording, alphasort), result = 0;

	if (count < 0)
		return visit(path, context);
	for (int i = 0; i < count; i++) {
		char inner[PATH_MAX];

		snprintf(inner, sizeof(inner), "%s/%s", path, entries[i]->d_name);
		result = result ?: visit_files(inner, visit, context);
		free(entries[i]);
	}
	free(entries);
	return result;
}

static int is_perf_file(const char *path, void *unused)
{
	int fd = open_file(path);

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

static int is_capture_name(const struct dirent *entry)
{
	return !fnmatch("*.ptwho", entry->d_name, FNM_PERIOD);
}

static bool holds_captures(const char *folder)
{
	struct dirent **entries = NULL;
	int count = scandir(folder, &entries, is_capture_name, NULL);

	for (int i = 0; i < count; i++)
		free(entries[i]);
	free(entries);
	return count > 0;
}

bool perf_detect_path(const char *path)
{
	return !holds_captures(path) && visit_files(path, is_perf_file, NULL);
}

static int is_same_file(const char *path, void *context)
{
	const struct stat *file = context;
	struct stat own;

	return !stat(path, &own) && own.st_dev == file->st_dev && own.st_ino == file->st_ino;
}

bool perf_path_includes(const char *path, struct stat file)
{
	return visit_files(path, is_same_file, &file);
}

static int find_kernel_beside(const char *path, void *kernel)
{
	const char *name = basename(path);

	if (strcmp(name, KCORE_DATA) != 0 || !is_perf_file(path, NULL))
		return false;
	snprintf(kernel, PATH_MAX, "%.*s" KCORE_KERNEL, (int)(name - path), path);
	return !access(kernel, F_OK);
}

bool perf_find_kernel(const char *path, char ret_folder[PATH_MAX])
{
	return visit_files(path, find_kernel_beside, ret_folder);
}

static int blame(struct recording *recording, const char *path, int err)
{
	if (err)
		snprintf(recording->state->path, sizeof(recording->state->path), "%s", path);
	return err;
}

static int load_file(const char *path, void *context)
{
	struct recording *recording = context;
	int fd = open_file(path), err;
	struct stat status;

	if (fd < 0)
		return blame(recording, path, fd);
	err = fstat(fd, &status) ? -errno : map_file(recording, fd, status.st_size, path);
	close(fd);
	return blame(recording, path, err);
}

/* Reads the start of @file, for its .first_time. */
static int peek(struct recording *recording, struct perf_file *file, struct fingerprint *ret)
{
	struct perf_state state = {};
	struct recording start;
	const void *id;
	int err;

	recording_init(&start, &state);
	start.peeks = true;
	err = perf_parse(&start, file);
	recording->state->refusal = state.refusal;
	file->first_time = start.first_time ?: UINT64_MAX;

	*ret = (struct fingerprint){ start.info };
	if (start.attr_count)
		ret->first_attr = start.attrs[0];
	id = map_next(&start.event_ids, NULL);
	if (id)
		memcpy(&ret->first_id, map_key(&start.event_ids, id), sizeof(ret->first_id));
	/* The kernel adjusts its conversion of the TSC now and then. */
	ret->info.time_zero = ret->info.time_mult = 0;
	recording_done(&start);
	return err;
}

static int compare_files(const void *left, const void *right)
{
	const struct perf_file *a = left, *b = right;

	return a->first_time < b->first_time ? -1 : a->first_time > b->first_time;
}

static int order_files(struct recording *recording)
{
	struct perf_file *files = recording->files;
	struct fingerprint first, own;

	for (size_t i = 0; i < recording->file_count; i++) {
		int err = peek(recording, &files[i], i ? &own : &first);

		if (!err && i && memcmp(&own, &first, sizeof(own)) != 0)
			err = perf_refuse(
				recording,
				"it is of another recording than the files before it; only the files of one 'perf record --switch-output' can be read together");
		if (err)
			return blame(recording, files[i].path, err);
	}
	qsort(files, recording->file_count, sizeof(*files), compare_files);
	for (size_t i = 1; i < recording->file_count; i++) {
		if (files[i].first_time == files[i - 1].first_time &&
		    files[i].first_time != UINT64_MAX)
			return blame(
				recording, files[i].path,
				perf_refuse(
					recording,
					"it is named twice, or is a copy of another; leave one out"));
	}
	return 0;
}

int perf_load_paths(struct recording *recording, const char *const *paths, size_t count)
{
	int err = 0;

	for (size_t i = 0; !err && i < count; i++) {
		size_t before = recording->file_count;

		err = visit_files(paths[i], load_file, recording);
		if (!err && recording->file_count == before)
			err = blame(recording, paths[i], -EBADMSG);
	}
	return err ?: order_files(recording);
}
