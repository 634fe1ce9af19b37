/* SPDX-License-Identifier: MIT */
/*
 * Lists that may be larger than memory. Once one is past a few pages, it moves to a mapping of a
 * scratch file, where it is still a plain array. From time to time the process lets go of the
 * file's pages, and those that it needs again come back by a page fault.
 */
#ifndef UTIL_SPILL_H
#define UTIL_SPILL_H

#include <stdint.h>

#include "util/array.h"

struct spilled_list {
	void *at;
	size_t bytes;
	uint64_t position; /* in the file; only a list that is past its first few pages has one */
};

/* Zero-initialise it. It owns the memory of all lists that were appended to through it. */
struct spill {
	LIST_OF(struct spilled_list) lists;
	int fd;
	uint64_t file_bytes;
	uint64_t touched; /* since the pages were last let go */
};

void spill_done(struct spill *spill);

/* Says that about @bytes more of the lists have been read or written. */
void spill_touch(struct spill *spill, uint64_t bytes);

int spill_grow(struct spill *spill, void *array_pointer, size_t *capacity, size_t item_size);

/* As list_append(). Returns 0 or a negative errno, such as -ENOSPC. */
#define spill_append(spill, list, ...)                                                                                      \
	(((list)->count < (list)->capacity ? 0 : spill_grow(spill, &(list)->at, &(list)->capacity, sizeof(*(list)->at))) ?: \
		 ((list)->at[(list)->count++] = (__VA_ARGS__),                                                              \
		  spill_touch(spill, sizeof(*(list)->at)), 0))

#endif /* UTIL_SPILL_H */
