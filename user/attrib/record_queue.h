/* SPDX-License-Identifier: MIT */
/*
 * Holds sideband records until the trace has caught up with them, and gives them back in the order
 * of time. Those of equal time keep the order in which they came. Zero-initialise it.
 */
#ifndef ATTRIB_RECORD_QUEUE_H
#define ATTRIB_RECORD_QUEUE_H

#include <stdbool.h>

#include <ptwho/record.h>

#include "util/heap.h"

struct held_record {
	struct held_record *next; /* the queue's own, as are .block and .rank */
	struct record_block *block;
	uint64_t rank;
	uint64_t time;
	bool is_early; /* it is held for an earlier time than its own */
	struct ptwho_record record;
	uint64_t payload[];
};

struct record_queue {
	/* One CPU's records come in order, so the heap holds only the first of each such run. */
	struct heap runs;
	struct held_record *last; /* the one added last, until it is taken */
	struct record_block *blocks, *spare;
	uint64_t added; /* records, ever */
	size_t bytes;	/* of memory in use */
};

/* Copies the record, to be taken at @time. Returns the copy, or NULL if memory ran out. */
struct held_record *record_queue_add(struct record_queue *queue, uint64_t time,
				     const struct ptwho_record *record, const void *payload);

/* The time of the next record, or UINT64_MAX if there is none. */
static inline uint64_t record_queue_time(const struct record_queue *queue)
{
	return heap_time(&queue->runs);
}

static inline bool record_queue_has(const struct record_queue *queue, uint64_t until)
{
	return queue->runs.count && record_queue_time(queue) <= until;
}

/* There must be one. It stays valid until record_queue_release(). */
struct held_record *record_queue_take(struct record_queue *queue);
void record_queue_release(struct record_queue *queue);

void record_queue_done(struct record_queue *queue);

#endif /* ATTRIB_RECORD_QUEUE_H */
