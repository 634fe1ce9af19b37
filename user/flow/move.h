/* SPDX-License-Identifier: MIT */
/* Moves: the flow of one CPU, as its stays in one function after another. They tile its time. */
#ifndef FLOW_MOVE_H
#define FLOW_MOVE_H

#include "flow/function.h"

/* How the CPU came into the function. */
enum move_kind {
	MOVE_ON, /* by no branch: it was there already, or ran over the end of the last */
	MOVE_JUMP,
	MOVE_INDIRECT_JUMP,
	MOVE_CALL,
	MOVE_RETURN,
	MOVE_INTERRUPT,	 /* also an exception, a system call or a VM exit */
	MOVE_FAR_RETURN, /* also a VM entry */
	MOVE_EMERGE,	 /* from a blind function, in a way that is not known */
	MOVE_STRAY,	 /* the same, and compressed returns may have left it unseen */
};

struct move {
	uint64_t end; /* in time */
	const struct function *function;
	uint64_t first_ip;
	uint64_t last_ip; /* of the instruction that left or was interrupted; 0 if not known */
	uint64_t instructions;
	uint8_t kind;
	bool at_entry; /* .first_ip is where the function begins */
	bool guest;
};

#endif /* FLOW_MOVE_H */
