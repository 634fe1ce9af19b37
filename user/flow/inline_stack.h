/* SPDX-License-Identifier: MIT */
/*
 * A thread's stack as its source has it. It shadows the real stack, and remembers the place at
 * which each frame last ran: for a caller, that is the place of its call.
 */
#ifndef FLOW_INLINE_STACK_H
#define FLOW_INLINE_STACK_H

#include "flow/places.h"
#include "flow/stack.h"

struct inline_frame {
	const struct node *real;   /* the node that the real frame had when this one was made */
	const struct place *place; /* or NULL */
	struct node *entered;	   /* for the function itself, which is what a call enters */
	struct node *innermost;	   /* for the last function that is inlined in it here */
};

/* Zero-initialise it. Its nodes are in the same tree as the real stack's, which then count nothing.
 */
struct inline_stack {
	LIST_OF(struct inline_frame) frames;
};

/* Call it after each move of @stack, with that move's place. Returns 0 or -ENOMEM. */
int inline_stack_follow(struct inline_stack *shadow, const struct stack *stack, struct tree *tree,
			const struct place *place);

/* Call it after stack_fork() has made @stack from @parent_stack. Returns 0 or -ENOMEM. */
int inline_stack_fork(struct inline_stack *shadow, const struct stack *stack,
		      const struct inline_stack *parent, const struct stack *parent_stack);

void inline_stack_done(struct inline_stack *shadow);

static inline const struct inline_frame *inline_stack_top(const struct inline_stack *shadow)
{
	return &shadow->frames.at[shadow->frames.count - 1];
}

#endif /* FLOW_INLINE_STACK_H */
