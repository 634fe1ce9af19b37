// SPDX-License-Identifier: MIT
#include <stdbool.h>
#include <stdlib.h>

#include "util/array.h"
#include "util/heap.h"

static bool before(const struct heap_entry *a, const struct heap_entry *b)
{
	return a->time != b->time ? a->time < b->time : a->rank < b->rank;
}

int heap_push(struct heap *heap, uint64_t time, uint64_t rank, void *item)
{
	struct heap_entry entry = { time, rank, item };
	int err = array_reserve(&heap->entries, &heap->capacity, heap->count + 1);
	size_t at;

	if (err)
		return err;
	for (at = heap->count++; at && before(&entry, &heap->entries[(at - 1) / 2]);
	     at = (at - 1) / 2)
		heap->entries[at] = heap->entries[(at - 1) / 2];
	heap->entries[at] = entry;
	return 0;
}

void heap_replace_first(struct heap *heap, uint64_t time, uint64_t rank, void *item)
{
	struct heap_entry *entries = heap->entries, entry = { time, rank, item };
	size_t at = 0;

	for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
		child += child + 1 < heap->count && before(&entries[child + 1], &entries[child]);
		if (!before(&entries[child], &entry))
			break;
		entries[at] = entries[child];
	}
	entries[at] = entry;
}

void *heap_pop(struct heap *heap)
{
	struct heap_entry last = heap->entries[--heap->count];
	void *item = heap->entries[0].item;

	heap_replace_first(heap, last.time, last.rank, last.item);
	return item;
}

void heap_done(struct heap *heap)
{
	free(heap->entries);
	*heap = (struct heap){};
}
