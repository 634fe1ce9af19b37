/* SPDX-License-Identifier: MIT */
/*
 * A move is one CPU's entry into a function, and the time that it then spends there. A CPU's moves
 * cover its time with no gap and no overlap.
 */
#ifndef FLOW_MOVE_H
#define FLOW_MOVE_H

#include <stddef.h>

#include "flow/function.h"

/* How the CPU came into the function. */
enum move_kind {
	MOVE_ON, /* by no branch: it was there already, or fell through from the function before */
	MOVE_JUMP,
	MOVE_INDIRECT_JUMP,
	MOVE_CALL,
	MOVE_RETURN,
	MOVE_INTERRUPT,	 /* also an exception, a system call or a VM exit */
	MOVE_FAR_RETURN, /* also a VM entry */
	MOVE_EMERGE,	 /* from a blind function (see function.h), by a branch that is not known */
	MOVE_STRAY,	 /* within a hole, which a compressed return may now have left unseen */
};

struct move {
	union {
		struct {
			uint64_t end; /* the time at which it ends */
			uint64_t instructions;
		};
		struct { /* what move_writer.h makes those from */
			uint64_t executed;
			const struct item *next_item;
		};
	};
	const struct function *function;
	uint64_t first_ip;
	uint64_t last_ip; /* of the instruction that left or was interrupted; 0 if not known */
	uint32_t place;	  /* see places.h; 0 if it has none */
	union {
		struct {
			uint8_t kind;
			bool at_entry; /* .first_ip is where the function begins */
			bool guest;
			/*
			 * It is sure to be in known code outside a FUNCTION_SWITCH, in the same
			 * world and at the same privilege level as the move before. The last move
			 * of a list never is.
			 */
			bool is_plain;
		};
		uint32_t tag; /* all four, to be set and compared at once */
	};
};

/* The bits of a tag besides the kind. x86 is little-endian. */
#define MOVE_AT_ENTRY (1u << 8)
#define MOVE_GUEST    (1u << 16)
#define MOVE_PLAIN    (1u << 24)

struct move_list {
	struct move *at;
	size_t count, capacity;
};

#endif /* FLOW_MOVE_H */
