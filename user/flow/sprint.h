/* SPDX-License-Identifier: MIT */
/*
 * The walker's fast path. It takes the usual branches between blocks that are already known, with
 * its state in registers. It stops at the start of the first block that needs anything else, and
 * leaves that block to walker.c, which defines what each branch means.
 */
#ifndef FLOW_SPRINT_H
#define FLOW_SPRINT_H

#include "flow/memory.h"
#include "flow/move_writer.h"
#include "flow/return_stack.h"

/* TNT bits of which only the stop bit is left. */
#define NO_BITS (1ull << 63)

/* Where a walk stands. */
struct walk {
	struct block *block; /* that is about to run */
	struct item *next;   /* the next item, after any TNT bits left in .bits */
	uint64_t bits;	     /* unused TNT bits from bit 63 down, and then a stop bit */
	struct view *view;
	bool compresses;

	/* The context holds until then, unless .guest or .mode changes. */
	uint64_t sched_interval_end;
	bool guest;
	uint8_t mode;

	struct return_stack calls;
	struct move_writer moves;
};

/* Returns how many calls, jumps and returns it took, not counting conditional branches. */
unsigned int sprint(struct walk *walk);

#endif /* FLOW_SPRINT_H */
