/* SPDX-License-Identifier: MIT */
/* Reading and writing that treats files and pipes alike. */
#ifndef UTIL_IO_H
#define UTIL_IO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A buffered view of the next bytes of an input. Initialise it as { .fd = fd }. */
struct window {
	int fd;
	const uint8_t *bytes; /* valid until the next window_fill() */
	size_t size;
	uint64_t offset; /* of .bytes in the input */
	uint64_t end;	 /* if not 0, the input counts as ending at this offset */
	bool ended;
	uint8_t *buffer;
	size_t capacity;
};

/* Reads until the window holds @wanted bytes or the input ends. Returns 0 or a negative errno. */
int window_fill(struct window *window, size_t wanted);

static inline void window_skip(struct window *window, size_t count)
{
	window->bytes += count;
	window->size -= count;
	window->offset += count;
}

/* Whether the input can be read out of order. */
bool window_is_file(const struct window *window);

/* Goes back to an earlier offset. On a pipe, only as far as the last window_fill() left it. */
int window_rewind(struct window *window, uint64_t offset);

/* Leaves the descriptor open. */
void window_done(struct window *window);

/* Returns 0 or a negative errno. */
int write_all(int fd, const void *bytes, size_t size);

/*
 * Writes the rest of the input to @fd. Returns 0 or a negative errno. After a failed write, unlike
 * a failed read, the window still holds bytes.
 */
int window_copy(struct window *window, int fd);

/* A private file in TMPDIR that has no name. Returns its descriptor or a negative errno. */
int open_scratch_file(void);

#endif /* UTIL_IO_H */
