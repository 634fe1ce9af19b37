/* SPDX-License-Identifier: MIT */
/*
 * One thread's call stack, kept up by its moves. Its kernel frames lie on its user frames. Where
 * the flow does not fit the frames of the part that runs, they give way to [incomplete].
 *
 * Calls return 0, or -ENOMEM if the stack or the tree could not grow.
 */
#ifndef FLOW_STACK_H
#define FLOW_STACK_H

#include "flow/opcode.h"
#include "flow/tree.h"

/* Frames past this depth are followed, but only the innermost of them is shown. */
#define MAX_SHOWN_FRAMES 1024

struct call_frame {
	struct node *node;
	uint64_t site;	/* where the frame below left off, or 0 */
	bool interrupt; /* or a signal; not a call */
};

/* Start from all zeros, with stack_set_owner(). */
struct stack {
	LIST_OF(struct call_frame) frames; /* the first is the owner's root */
	size_t kernel_base;		   /* the first kernel frame, or 0 in user mode */
	uint64_t last_ip;
	bool fresh;  /* after an exec: user mode begins anew */
	bool paused; /* the trace paused in one call and went on in another */
};

void stack_done(struct stack *stack);

/* Keeps the frames. */
int stack_set_owner(struct stack *stack, struct tree *tree, struct owner *owner);

/* The next move begins an incomplete stack. */
void stack_forget(struct stack *stack);

/* Takes @move, which came about as @kind says. Returns 1 if it was a tail call. */
int stack_move(struct stack *stack, struct tree *tree, const struct move *move,
	       enum move_kind kind);

/* A thread that is in the kernel forks. Of its frames, a new thread gets only the last. */
int stack_fork(struct stack *child, const struct stack *parent, struct tree *tree, bool is_thread);

static inline struct node *stack_top(const struct stack *stack)
{
	return stack->frames.at[stack->frames.count - 1].node;
}

/*
 * Most moves are plain calls, tail calls and returns within one privilege. Takes such a move as
 * stack_move() would, and gives the new top; or leaves it, and gives NULL.
 */
static inline struct node *stack_move_plainly(struct stack *stack, struct tree *tree,
					      const struct move *move)
{
	size_t count = stack->frames.count;
	struct call_frame *top = &stack->frames.at[count - 1];
	struct node *node;

	if (count == 1 || is_kernel_address(move->first_ip) != !!stack->kernel_base)
		return NULL;
	if (move->kind == MOVE_RETURN) {
		if (move->first_ip - top->site > LONGEST_INSTRUCTION || !top->site ||
		    top->interrupt || top[-1].node->function != move->function)
			return NULL;
		stack->frames.count--;
		return top[-1].node;
	}
	if (count >= MAX_SHOWN_FRAMES ||
	    (!move->at_entry && (move->kind != MOVE_CALL || top->node->function == move->function)))
		return NULL;
	if (move->kind == MOVE_JUMP || move->kind == MOVE_INDIRECT_JUMP) {
		if (top->node->function == move->function)
			return NULL;
		node = tree_child(tree, top[-1].node, move->function);
		top->node = node ?: top->node;
		return node;
	}
	if (move->kind != MOVE_CALL || count == stack->frames.capacity)
		return NULL;
	node = tree_child(tree, top->node, move->function);
	if (node)
		stack->frames.at[stack->frames.count++] =
			(struct call_frame){ node, stack->last_ip };
	return node;
}

#endif /* FLOW_STACK_H */
