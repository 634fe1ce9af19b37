/* SPDX-License-Identifier: MIT */
/* The code that one walker sees: regions of the code map, and the blocks that it has read in them.
 */
#ifndef FLOW_MEMORY_H
#define FLOW_MEMORY_H

#include "flow/block.h"
#include "flow/code_map.h"

#define RECENT_BITS 13

struct recent_block {
	uint64_t ip;
	uint64_t stamp; /* that the view had for its half */
	struct block *block;
};

/* The part of a memory that has to be asked without a call. */
struct view {
	uint64_t
		stamps[2]; /* for user and kernel addresses. They stand for the code and the mode */
	uint64_t until;	   /* the last time at which it is sure to hold */
	struct recent_block recent[1 << RECENT_BITS];
};

struct memory;

struct memory *memory_new(struct code_map *code_map);
void memory_free(struct memory *memory);
struct view *memory_view(struct memory *memory);

/* Sets whose memory it is, when, and in which mode the CPU reads it. */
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

/* A blind block is valid only until the next call. Returns 0 or a negative errno. */
int memory_find(struct memory *memory, uint64_t ip, struct block **ret);

/* How many of @block's instructions come before @ip. Negative if none of them begins there. */
int memory_count_before(struct memory *memory, const struct block *block, uint64_t ip);

#endif /* FLOW_MEMORY_H */
