// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/array.h"
#include "util/io.h"
#include "util/util.h"

/* Small enough that the bytes are still in the L2 cache when they are decoded. */
#define READ_BYTES (128u << 10)

int window_fill(struct window *window, size_t wanted)
{
	/*
	 * An eighth to spare, so that a caller that advances in small steps seldom causes a move.
	 */
	size_t room = max_u64(wanted + wanted / 8, READ_BYTES);
	int err;

	if (window->size >= wanted || window->ended)
		return 0;

	if (window->size)
		memmove(window->buffer, window->bytes, window->size);
	err = array_reserve(&window->buffer, &window->capacity, room);
	window->bytes = window->buffer;

	while (!err && window->size < wanted && !window->ended) {
		size_t count = room - window->size;
		ssize_t got;

		if (window->end)
			count = min_u64(count, window->end - window->offset - window->size);
		got = read(window->fd, window->buffer + window->size, count);
		if (got >= 0) {
			window->size += got;
			window->ended = !got;
		} else if (errno != EINTR) {
			err = -errno;
		}
	}
	return err;
}

bool window_is_file(const struct window *window)
{
	struct stat status;

	return !fstat(window->fd, &status) && S_ISREG(status.st_mode);
}

int window_rewind(struct window *window, uint64_t offset)
{
	uint64_t count = window->offset - offset;

	if (count <= (size_t)(window->bytes - window->buffer)) {
		window->bytes -= count;
		window->size += count;
	} else if (lseek(window->fd, -(off_t)(count + window->size), SEEK_CUR) < 0) {
		return -errno;
	} else {
		window->bytes = window->buffer;
		window->size = 0;
		window->ended = false;
	}
	window->offset = offset;
	return 0;
}

void window_done(struct window *window)
{
	free(window->buffer);
	*window = (struct window){ .fd = window->fd };
}

int open_scratch_file(void)
{
	const char *folder = secure_getenv("TMPDIR");
	char *path;
	int fd;

	if (asprintf(&path, "%s/ptwho-XXXXXX", folder && *folder ? folder : "/tmp") < 0)
		return -ENOMEM;
	fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		fd = -errno;
	else
		unlink(path);
	free(path);
	return fd;
}

int write_all(int fd, const void *bytes, size_t size)
{
	const char *at = bytes;

	while (size) {
		ssize_t written = write(fd, at, size);

		if (written >= 0) {
			at += written;
			size -= written;
		} else if (errno != EINTR) {
			return -errno;
		}
	}
	return 0;
}

int window_copy(struct window *window, int fd)
{
	int err;

	while (!(err = window_fill(window, 1)) && window->size) {
		err = write_all(fd, window->bytes, window->size);
		if (err)
			break;
		window_skip(window, window->size);
	}
	return err;
}
