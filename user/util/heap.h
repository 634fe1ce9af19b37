/* SPDX-License-Identifier: MIT */
/* A binary min-heap of items, ordered by time. Zero-initialise it. */
#ifndef UTIL_HEAP_H
#define UTIL_HEAP_H

#include <stddef.h>
#include <stdint.h>

struct heap_entry {
	uint64_t time;
	uint64_t rank; /* decides between equal times */
	void *item;
};

struct heap {
	struct heap_entry *entries; /* the first is the earliest */
	size_t count;
	size_t capacity;
};

/* Returns 0 or -ENOMEM. It cannot fail right after a heap_pop(). */
int heap_push(struct heap *heap, uint64_t time, uint64_t rank, void *item);
void *heap_pop(struct heap *heap);
/* A pop and a push in one. */
void heap_replace_first(struct heap *heap, uint64_t time, uint64_t rank, void *item);

/* UINT64_MAX if it is empty. */
static inline uint64_t heap_time(const struct heap *heap)
{
	return heap->count ? heap->entries[0].time : UINT64_MAX;
}

/* Does not free the items. */
void heap_done(struct heap *heap);

#endif /* UTIL_HEAP_H */
