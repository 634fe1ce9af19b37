/* SPDX-License-Identifier: MIT */
/*
 * One thread's call stack, updated by its moves. Kernel frames lie on top of user frames. If a move
 * does not fit the frames of the current privilege level, those frames are replaced by
 * [incomplete].
 *
 * The functions return 0, or -ENOMEM if the stack or the tree could not grow.
 */
#ifndef FLOW_STACK_H
#define FLOW_STACK_H

#include "flow/opcode.h"
#include "flow/tree.h"

/* Frames past this depth are tracked, but only the innermost of them is shown. */
#define MAX_SHOWN_FRAMES 1024

struct call_frame {
	struct node *node;
	uint64_t site;	/* the IP of the call or interrupted instruction in the frame below, or 0 */
	bool interrupt; /* entered by an interrupt or a signal, not by a call */
};

/* Zero-initialise it, and then call stack_set_owner(). */
struct stack {
	LIST_OF(struct call_frame) frames; /* the first is the owner's root */
	size_t kernel_base;		   /* the first kernel frame, or 0 in user mode */
	uint64_t last_ip;
	bool fresh;  /* after an exec: the user frames are dropped on the return to user mode */
	bool paused; /* the trace paused in one call and went on in another */
};

void stack_done(struct stack *stack);

/* Moves the stack, with its frames, into the call tree of @owner. */
int stack_set_owner(struct stack *stack, struct tree *tree, struct owner *owner);

/* Drops all frames. The next move begins a stack with [incomplete] at its base. */
void stack_forget(struct stack *stack);

/* Entries into a function that the kind of a move does not show. */
enum {
	STACK_TAIL_CALL = 1,
	STACK_CALL, /* from a hole */
};

/* Applies @move as a move of @kind, which overrides move->kind. May return one of the above. */
int stack_move(struct stack *stack, struct tree *tree, const struct move *move,
	       enum move_kind kind);

/*
 * Sets up the stack of @child while @parent is in the kernel, forking. A new process inherits all
 * the user frames, and a new thread only the innermost.
 */
int stack_fork(struct stack *child, const struct stack *parent, struct tree *tree, bool is_thread);

static inline struct node *stack_top(const struct stack *stack)
{
	return stack->frames.at[stack->frames.count - 1].node;
}

/*
 * The fast path of stack_move(), which also does the counting. It plays the moves from @move on for
 * as long as they are plain calls, jumps and returns, and end before the time @until. The move
 * before @move must be the last that the stack took. Adds to *@instructions, and returns the first
 * move that it has not played.
 */
const struct move *stack_play_plainly(struct stack *stack, const struct move *move, uint64_t until,
				      uint64_t *instructions);

#endif /* FLOW_STACK_H */
