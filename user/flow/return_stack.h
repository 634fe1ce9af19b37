/* SPDX-License-Identifier: MIT */
/* Mirrors the CPU's call stack for RET compression, which gives compressed returns their target. */
#ifndef FLOW_RETURN_STACK_H
#define FLOW_RETURN_STACK_H

#include "util/util.h"

/* The depth of the CPU's stack. A deeper call overwrites the oldest entry. */
#define RETURN_DEPTH 64

struct return_stack {
	uint64_t addresses[RETURN_DEPTH]; /* 0 is a return into code that we lack */
	unsigned int top, count;
};

static ALWAYS_INLINE void return_stack_push(struct return_stack *stack, uint64_t address)
{
	stack->addresses[++stack->top % RETURN_DEPTH] = address;
	stack->count += stack->count < RETURN_DEPTH;
}

/* Returns 0 if the stack is empty. */
static ALWAYS_INLINE uint64_t return_stack_pop(struct return_stack *stack)
{
	if (!stack->count)
		return 0;
	stack->count--;
	return stack->addresses[stack->top-- % RETURN_DEPTH];
}

#endif /* FLOW_RETURN_STACK_H */
