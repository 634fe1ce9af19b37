/* SPDX-License-Identifier: MIT */
/* The call stack of the hook that is running. */
#ifndef LIVE_BPF_STACK_H
#define LIVE_BPF_STACK_H

#include "live/bpf/emit.h"

/* Call it before the record of @type is sent. */
static __always_inline int send_stack(void *ctx, __u16 type)
{
	struct ptwho_stack *stack = ring_begin(PTWHO_RECORD_STACK, sizeof(*stack));

	if (!stack)
		return 0;
	stack->type = type;
	stack->reserved = 0;
	/* The helper fills what it does not use with zeros, also when it fails. */
	bpf_get_stack(ctx, stack->kernel, sizeof(stack->kernel), 0);
	bpf_get_stack(ctx, stack->user, sizeof(stack->user), BPF_F_USER_STACK);
	ring_end(stack);
	return 0;
}

#endif /* LIVE_BPF_STACK_H */
