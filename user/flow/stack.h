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
 * The fast path of stack_move(), for calls, tail calls and returns within one privilege level.
 * Returns the new top, or NULL if the caller must use stack_move().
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
