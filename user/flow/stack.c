// SPDX-License-Identifier: MIT
#include "flow/stack.h"

#include <stdlib.h>

#include "flow/code.h"
#include "util/util.h"

/* A stack that grows beyond this must have missed its returns, and is dropped. */
#define MAX_FRAMES (1u << 18)

#define SYSCALL_BYTES 2

static inline struct call_frame *top_of(const struct stack *stack)
{
	return &stack->frames.at[stack->frames.count - 1];
}

/* The index of the first frame of the current privilege level. */
static inline size_t base_of(const struct stack *stack)
{
	return stack->kernel_base ?: 1;
}

static inline int set_function(struct stack *stack, struct tree *tree, size_t at,
			       const struct function *function)
{
	struct call_frame *frames = stack->frames.at;

	frames[at].node =
		tree_child(tree, frames[min_u64(at, MAX_SHOWN_FRAMES) - 1].node, function);
	return frames[at].node ? 0 : -ENOMEM;
}

/* Keeps @count frames, of which the last is in @function. */
static inline int unwind(struct stack *stack, struct tree *tree, size_t count,
			 const struct function *function)
{
	stack->frames.count = count;
	if (likely(stack_top(stack)->function == function))
		return 0;
	return set_function(stack, tree, count - 1, function);
}

static inline int push(struct stack *stack, struct tree *tree, const struct function *function,
		       uint64_t site, bool interrupt)
{
	int err = list_append(&stack->frames, (struct call_frame){ NULL, site, interrupt });

	if (err)
		return err;
	return set_function(stack, tree, stack->frames.count - 1, function);
}

/*
 * Replaces the frames of the current privilege level by [incomplete] and @function. The first
 * kernel frame keeps its .site, which says where user mode left off.
 */
static int lose_frames(struct stack *stack, struct tree *tree, const struct function *function)
{
	size_t base = base_of(stack);
	int err = base < stack->frames.count ? unwind(stack, tree, base + 1, &function_incomplete) :
					       push(stack, tree, &function_incomplete, 0, false);

	if (!stack->kernel_base && !err)
		*top_of(stack) = (struct call_frame){ stack_top(stack) };
	return err ?: push(stack, tree, function, 0, false);
}

static inline bool follows(uint64_t ip, uint64_t site, uint64_t max_distance)
{
	return site && ip - site <= max_distance;
}

/*
 * find_site() looks for the frame that @move returns to by its call site, and find_function() by
 * its function. Each returns the number of frames to keep, or 0 if there is no such frame.
 */
static size_t find_site(const struct stack *stack, const struct move *move, bool only_interrupts)
{
	for (size_t at = stack->frames.count - 1; at > base_of(stack); at--) {
		const struct call_frame *frame = &stack->frames.at[at];

		if ((frame->interrupt || !only_interrupts) &&
		    follows(move->first_ip, frame->site,
			    frame->interrupt ? SYSCALL_BYTES : LONGEST_INSTRUCTION) &&
		    frame[-1].node->function == move->function)
			return at;
	}
	return 0;
}

static size_t find_function(const struct stack *stack, const struct move *move)
{
	for (size_t count = stack->frames.count; count > base_of(stack); count--) {
		if (stack->frames.at[count - 1].node->function == move->function)
			return count;
	}
	return 0;
}

static bool is_landing_pad(const struct move *move)
{
	return code_landing(move->function, 0, move->first_ip) != LANDING_NONE;
}

/*
 * An exception has come to a landing pad. Under recursion the function has several frames, and the
 * unwinder has stopped at the innermost one whose call leads to this pad.
 */
static int take_exception(struct stack *stack, struct tree *tree, const struct move *move)
{
	stack->paused = false;
	for (size_t at = stack->frames.count - 1; at > base_of(stack); at--) {
		const struct call_frame *frame = &stack->frames.at[at];

		if (frame[-1].node->function == move->function &&
		    code_landing(move->function, frame->site, move->first_ip) == LANDING_MATCH)
			return unwind(stack, tree, at, move->function);
	}
	return lose_frames(stack, tree, move->function);
}

static int replace_top(struct stack *stack, struct tree *tree, const struct move *move)
{
	bool is_call = move->at_entry && stack_top(stack)->function != move->function;
	int err = unwind(stack, tree, stack->frames.count, move->function);

	if (err)
		return err;
	return is_call ? STACK_TAIL_CALL : 0;
}

/* Handles an arrival in the middle of a function that is not a plain return from the top frame. */
static int land(struct stack *stack, struct tree *tree, const struct move *move)
{
	size_t count;

	if (is_landing_pad(move))
		return take_exception(stack, tree, move);
	count = find_site(stack, move, false) ?: find_function(stack, move);
	if (count) {
		stack->paused &= count == stack->frames.count;
		return unwind(stack, tree, count, move->function);
	}
	if (stack->paused)
		return unwind(stack, tree, stack->frames.count, move->function);
	return lose_frames(stack, tree, move->function);
}

static inline int take_return(struct stack *stack, struct tree *tree, const struct move *move)
{
	const struct call_frame *top = top_of(stack);

	if (likely(follows(move->first_ip, top->site, LONGEST_INSTRUCTION) && !top->interrupt))
		return unwind(stack, tree, stack->frames.count - 1, move->function);

	if (function_is_blind(move->function) && stack->frames.count > base_of(stack) + 1 &&
	    function_is_blind(top[-1].node->function))
		return unwind(stack, tree, stack->frames.count - 1, move->function);

	/* A retpoline returns into its target, and a signal handler into sigreturn. */
	if (move->at_entry || (top->interrupt && !stack->kernel_base))
		return replace_top(stack, tree, move);
	return land(stack, tree, move);
}

/* Whether the move is known to come into the middle of a function. */
static inline bool is_midway(const struct move *move)
{
	return !move->at_entry && move->function->kind <= FUNCTION_SWITCH;
}

/* A retpoline thunk calls into itself only to steer branch prediction. That gets no frame. */
static inline bool is_retpoline_call(const struct move *move, const struct node *top)
{
	return move->function == top->function && is_midway(move);
}

static inline int take_call(struct stack *stack, struct tree *tree, const struct move *move)
{
	if (is_retpoline_call(move, stack_top(stack)))
		return 0;
	if (unlikely(stack->frames.count >= MAX_FRAMES))
		return lose_frames(stack, tree, move->function);
	return push(stack, tree, move->function, stack->last_ip, false);
}

/* A jump into the middle of another function that is on the stack is an exception or a longjmp. */
static int take_indirect_jump(struct stack *stack, struct tree *tree, const struct move *move)
{
	size_t count;

	if (!is_midway(move) || move->function == stack_top(stack)->function)
		return replace_top(stack, tree, move);
	if (is_landing_pad(move))
		return take_exception(stack, tree, move);
	count = find_function(stack, move);
	return count ? unwind(stack, tree, count, move->function) : replace_top(stack, tree, move);
}

/* Goes on after an interrupt. That may show that the CPU had left a hole without a packet. */
static int resume(struct stack *stack, struct tree *tree, size_t count, const struct move *move)
{
	stack->frames.count = count;
	if (stack_top(stack)->function->is_hole && !function_is_blind(move->function))
		return lose_frames(stack, tree, move->function);
	return unwind(stack, tree, count, move->function);
}

static int take_far_return(struct stack *stack, struct tree *tree, const struct move *move)
{
	/* An IRET to the next instruction only serializes the CPU, and pops no frame. */
	if (follows(move->first_ip, stack->last_ip, SYSCALL_BYTES))
		return 0;
	for (size_t at = stack->frames.count - 1; at > base_of(stack); at--) {
		if (stack->frames.at[at].interrupt) {
			stack->paused = false;
			return resume(stack, tree, at, move);
		}
	}
	return land(stack, tree, move);
}

/* Handles a move out of a blind function, for which the kind of branch is not known. */
static int emerge(struct stack *stack, struct tree *tree, const struct move *move)
{
	const struct call_frame *top = top_of(stack);
	enum function_kind from = top->node->function->kind;
	size_t count = find_site(stack, move, false);

	if (from == FUNCTION_UNTRACED && top->interrupt &&
	    stack->frames.count > base_of(stack) + 1 && !move->at_entry) {
		stack->paused = true;
		return unwind(stack, tree, stack->frames.count - 1, move->function);
	}
	if (is_landing_pad(move) && !(count && stack->frames.at[count].interrupt))
		return take_exception(stack, tree, move);
	if (count)
		return unwind(stack, tree, count, move->function);
	if (from == FUNCTION_MISMATCH || stack->frames.count >= MAX_FRAMES)
		return lose_frames(stack, tree, move->function);
	if (top->node->function->is_hole && !function_is_blind(move->function)) {
		if (!move->at_entry)
			return lose_frames(stack, tree, move->function);
		return push(stack, tree, move->function, 0, false) ?: STACK_CALL;
	}
	if (move->at_entry || (function_is_blind(move->function) && !find_function(stack, move)))
		return push(stack, tree, move->function, 0, false);
	return land(stack, tree, move);
}

static int leave_kernel(struct stack *stack, struct tree *tree, const struct move *move)
{
	uint64_t site = stack->frames.at[stack->kernel_base].site;
	size_t count = stack->kernel_base;

	stack->frames.count = stack->fresh ? 1 : count;
	stack->kernel_base = 0;
	stack->paused = false;
	if (stack->fresh) {
		stack->fresh = false;
		return push(stack, tree, move->function, 0, false);
	}
	if (count == 1)
		return lose_frames(stack, tree, move->function);
	if (follows(move->first_ip, site, SYSCALL_BYTES))
		return resume(stack, tree, count, move);

	/* Not where it left user mode: sigreturn, a signal's delivery, or an rseq abort. */
	count = find_site(stack, move, true);
	if (count)
		return unwind(stack, tree, count, move->function);
	if (move->at_entry && stack->frames.count < MAX_FRAMES)
		return push(stack, tree, move->function, site, true);
	if (move->function == stack_top(stack)->function)
		return 0;
	return lose_frames(stack, tree, move->function);
}

int stack_move(struct stack *stack, struct tree *tree, const struct move *move, enum move_kind kind)
{
	bool kernel = is_kernel_address(move->first_ip);

	if (unlikely(stack->frames.count == 1)) {
		stack->kernel_base = kernel;
		return lose_frames(stack, tree, move->function);
	}
	if (unlikely(kernel != !!stack->kernel_base)) {
		if (!kernel)
			return leave_kernel(stack, tree, move);
		stack->kernel_base = stack->frames.count;
		return push(stack, tree, move->function, stack->last_ip, true);
	}
	if (unlikely(move->function->kind == FUNCTION_MISMATCH || kind == MOVE_STRAY))
		return lose_frames(stack, tree, move->function);

	switch (kind) {
	case MOVE_CALL:
		return take_call(stack, tree, move);
	case MOVE_RETURN:
		return take_return(stack, tree, move);
	case MOVE_JUMP:
		return replace_top(stack, tree, move);
	case MOVE_INDIRECT_JUMP:
		return take_indirect_jump(stack, tree, move);
	case MOVE_INTERRUPT:
		if (stack->frames.count >= MAX_FRAMES)
			return lose_frames(stack, tree, move->function);
		return push(stack, tree, move->function, stack->last_ip, true);
	case MOVE_FAR_RETURN:
		return take_far_return(stack, tree, move);
	default:
		if (move->function != stack_top(stack)->function &&
		    function_is_blind(stack_top(stack)->function))
			return emerge(stack, tree, move);
		return unwind(stack, tree, stack->frames.count, move->function);
	}
}

/*
 * The three functions below are the usual cases of take_call(), replace_top() and take_return().
 * Each updates the top frame and returns true, or else changes nothing.
 */
static ALWAYS_INLINE bool call_plainly(struct call_frame **top, const struct call_frame *last,
				       const struct move *move)
{
	struct node *node = (*top)->node;

	if (unlikely(is_retpoline_call(move, node)))
		return true;
	node = node_find(node, move->function);
	if (unlikely(!node || *top == last))
		return false;
	*++*top = (struct call_frame){ node, move[-1].last_ip };
	node->counts.calls++;
	return true;
}

static ALWAYS_INLINE bool jump_plainly(struct call_frame *top, const struct move *move)
{
	struct node *node = node_find(top[-1].node, move->function);

	if (unlikely(!node || node == top->node))
		return false;
	top->node = node;
	node->counts.calls += move->at_entry;
	node->counts.tail_calls += move->at_entry;
	return true;
}

static ALWAYS_INLINE bool return_plainly(struct call_frame **top, const struct move *move)
{
	if (unlikely(move->first_ip - (*top)->site > LONGEST_INSTRUCTION))
		return move->at_entry && jump_plainly(*top, move);
	if (unlikely((*top)->interrupt || (*top)[-1].node->function != move->function))
		return false;
	--*top;
	return true;
}

static ALWAYS_INLINE bool play_plainly(struct call_frame **top, const struct call_frame *last,
				       const struct move *move)
{
	uint32_t tag = move->tag & ~(MOVE_GUEST | MOVE_AT_ENTRY);

	if (tag == (MOVE_PLAIN | MOVE_RETURN))
		return return_plainly(top, move);
	if (tag == (MOVE_PLAIN | MOVE_CALL))
		return call_plainly(top, last, move);
	if (tag == (MOVE_PLAIN | MOVE_JUMP) ||
	    (tag == (MOVE_PLAIN | MOVE_INDIRECT_JUMP) && !is_midway(move)))
		return jump_plainly(*top, move);
	return false;
}

const struct move *stack_play_plainly(struct stack *stack, const struct move *move, uint64_t until,
				      uint64_t *instructions)
{
	struct call_frame *top = top_of(stack);
	const struct call_frame *last =
		stack->frames.at + min_u64(stack->frames.capacity, MAX_SHOWN_FRAMES) - 1;
	uint64_t sum = 0;

	if (stack->frames.count == 1 || top > last)
		return move;
	for (; likely(move->end < until && play_plainly(&top, last, move)); move++) {
		top->node->counts.self += move->end - move[-1].end;
		top->node->counts.instructions += move->instructions;
		sum += move->instructions;
	}
	stack->frames.count = top + 1 - stack->frames.at;
	stack->last_ip = move[-1].last_ip;
	*instructions += sum;
	return move;
}

int stack_set_owner(struct stack *stack, struct tree *tree, struct owner *owner)
{
	struct node *root = tree_root(tree, owner);
	int err = 0;

	if (!root)
		return -ENOMEM;
	if (!stack->frames.count)
		return list_append(&stack->frames, (struct call_frame){ root });
	if (stack->frames.at[0].node == root)
		return 0;
	stack->frames.at[0].node = root;
	for (size_t at = 1; at < stack->frames.count && !err; at++)
		err = set_function(stack, tree, at, stack->frames.at[at].node->function);
	return err;
}

void stack_forget(struct stack *stack)
{
	*stack = (struct stack){ .frames = stack->frames };
	stack->frames.count = !!stack->frames.count;
}

int stack_fork(struct stack *child, const struct stack *parent, struct tree *tree, bool is_thread)
{
	const struct call_frame *frames = parent->frames.at;
	size_t base = parent->kernel_base;
	int err;

	stack_forget(child);
	child->frames.count = 0;
	if (!base)
		return 0;
	err = list_append(&child->frames, frames[0]);
	for (size_t at = is_thread && base > 1 ? base - 1 : 1; at <= base && !err; at++) {
		err = push(child, tree, frames[at].node->function,
			   is_thread && at < base ? 0 : frames[at].site, frames[at].interrupt);
	}
	child->kernel_base = child->frames.count - 1;
	return err;
}

void stack_done(struct stack *stack)
{
	free(stack->frames.at);
}
