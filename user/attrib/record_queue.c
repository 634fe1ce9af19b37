// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "attrib/record_queue.h"
#include "record/sink.h"
#include "util/util.h"

#define BLOCK_BYTES (64u << 10)

/* Records lie in blocks, since a malloc() and a free() would cost more than the rest of their way.
 */
struct record_block {
	struct record_block *older;
	size_t size, used;
	size_t untaken; /* records */
	_Alignas(8) char room[];
};

static struct record_block *add_block(struct record_queue *queue, size_t size)
{
	struct record_block *block = queue->spare;

	if (block && size == BLOCK_BYTES)
		queue->spare = block->older;
	else
		block = malloc(sizeof(*block) + size);
	if (!block)
		return NULL;
	*block = (struct record_block){ .older = queue->blocks, .size = size };
	return queue->blocks = block;
}

static void free_blocks(struct record_block *block)
{
	for (struct record_block *older; block; block = older) {
		older = block->older;
		free(block);
	}
}

static struct held_record *allocate(struct record_queue *queue, size_t size)
{
	struct record_block *block = queue->blocks;
	struct held_record *held;

	if (!block || block->size - block->used < size)
		block = add_block(queue, max_u64(size, BLOCK_BYTES));
	if (!block)
		return NULL;
	held = (struct held_record *)(block->room + block->used);
	held->block = block;
	block->used += size;
	block->untaken++;
	queue->bytes += size;
	return held;
}

struct held_record *record_queue_add(struct record_queue *queue, uint64_t time,
				     const struct ptwho_record *record, const void *payload)
{
	struct held_record *held = allocate(queue, offsetof(struct held_record, record) +
							   record_stored_bytes(record->size));

	if (!held)
		return NULL;
	held->next = NULL;
	held->rank = queue->added++;
	held->time = time;
	held->is_early = false;
	held->record = *record;
	record_read(held->payload, record->size, record, payload);

	if (queue->last && queue->last->time <= time)
		queue->last->next = held;
	else if (heap_push(&queue->runs, time, held->rank, held))
		return NULL;
	return queue->last = held;
}

struct held_record *record_queue_take(struct record_queue *queue)
{
	struct held_record *held = queue->runs.entries[0].item, *next = held->next;

	if (next) {
		/* It is wanted again only after the other CPUs' turns, by when it can have arrived.
		 */
		__builtin_prefetch(next->next);
		heap_replace_first(&queue->runs, next->time, next->rank, next);
	} else {
		heap_pop(&queue->runs);
	}
	if (held == queue->last)
		queue->last = NULL;
	held->block->untaken--;
	return held;
}

void record_queue_release(struct record_queue *queue)
{
	struct record_block **link = &queue->blocks;

	/* Blocks that a whole epoch did not need go back. Freeing all would cost page faults. */
	free_blocks(queue->spare);
	queue->spare = NULL;
	while (*link) {
		struct record_block *block = *link;

		if (block->untaken) {
			link = &block->older;
			continue;
		}
		*link = block->older;
		queue->bytes -= block->used;
		block->older = queue->spare;
		queue->spare = block;
	}
}

void record_queue_done(struct record_queue *queue)
{
	free_blocks(queue->blocks);
	free_blocks(queue->spare);
	heap_done(&queue->runs);
}
