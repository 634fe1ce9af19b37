/* SPDX-License-Identifier: MIT */
/*
 * One walker's cache of code: the regions that it has looked up in the code map, and the blocks
 * that it has decoded in them.
 */
#ifndef FLOW_MEMORY_H
#define FLOW_MEMORY_H

#include "flow/block.h"
#include "flow/code_map.h"

#define RECENT_BITS 13

struct recent_block {
	uint64_t ip;
	uint64_t stamp; /* the view's .stamps[] for this address when the entry was made */
	struct block *block;
};

/* The part of struct memory that the walker's hot loop reads inline: a cache of blocks by IP. */
struct view {
	/* For user and kernel addresses. Each changes with the mappings or the CPU's mode. */
	uint64_t stamps[2];
	uint64_t until; /* the last time at which the mappings are sure to be unchanged */
	struct recent_block recent[1 << RECENT_BITS];
};

struct memory;

struct memory *memory_new(struct code_map *code_map);
void memory_free(struct memory *memory);
struct view *memory_view(struct memory *memory);

/* Selects the address space of @who at @time, and the CPU's @mode (MODE_64, MODE_32 or 0). */
void memory_enter(struct memory *memory, const struct identity *who, uint64_t time, uint8_t mode);

/* Call it between walks: if there are too many blocks, all are freed. */
void memory_trim(struct memory *memory);

static inline struct recent_block *view_slot(struct view *view, uint64_t ip)
{
	return &view->recent[ip * 0x9e3779b97f4a7c15 >> (64 - RECENT_BITS)];
}

/* The block at @ip if it was found not long ago, or NULL. */
static inline struct block *view_find(struct view *view, uint64_t ip)
{
	const struct recent_block *slot = view_slot(view, ip);

	return slot->ip == ip && slot->stamp == view->stamps[is_kernel_address(ip)] ? slot->block :
										      NULL;
}

/*
 * Finds or decodes the block at @ip. An EXIT_BLIND block is valid only until the next call. Returns
 * 0 or a negative errno.
 */
int memory_find(struct memory *memory, uint64_t ip, struct block **ret);

/* How many of @block's instructions come before @ip. Negative if none of them begins there. */
int memory_count_before(struct memory *memory, const struct block *block, uint64_t ip);

/* The address of the instruction after the one at @ip, which is in @block and not its last. */
uint64_t memory_next_instruction(struct memory *memory, const struct block *block, uint64_t ip);

/* The code that @block was read from, and its offset there. */
const struct code *memory_code_of(const struct memory *memory, const struct block *block,
				  uint32_t *ret_offset);

#endif /* FLOW_MEMORY_H */
