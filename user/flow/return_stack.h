/* SPDX-License-Identifier: MIT */
/* Mirrors the CPU's call stack for RET compression, which gives compressed returns their target. */
#ifndef FLOW_RETURN_STACK_H
#define FLOW_RETURN_STACK_H

#include <string.h>

#include "flow/block.h"
#include "util/util.h"

/* The depth of the CPU's stack. A deeper call overwrites the oldest entry. */
#define RETURN_DEPTH 64

struct return_stack {
	/* The blocks that ended with the calls. NULL is a call that we have not seen. */
	struct block *callers[RETURN_DEPTH];
	size_t top;
};

static inline void return_stack_push(struct return_stack *stack, struct block *caller)
{
	stack->top = (stack->top + 1) % RETURN_DEPTH;
	stack->callers[stack->top] = caller;
}

static inline struct block *return_stack_pop(struct return_stack *stack)
{
	struct block *caller = stack->callers[stack->top];

	stack->callers[stack->top] = NULL;
	stack->top = (stack->top - 1) % RETURN_DEPTH;
	return caller;
}

static inline void return_stack_clear(struct return_stack *stack)
{
	memset(stack->callers, 0, sizeof(stack->callers));
}

#endif /* FLOW_RETURN_STACK_H */
