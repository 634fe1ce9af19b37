// SPDX-License-Identifier: MIT
#include "flow/inline_stack.h"

#include <stdlib.h>

#include "util/util.h"

/* At the greatest depth, each new frame takes the place of the last, as in the real stack. */
static struct node *add_frame(struct tree *tree, struct node *parent, const struct function *frame)
{
	return tree_child(tree, parent->depth < MAX_SHOWN_FRAMES ? parent : parent->parent, frame);
}

static struct node *add_place(struct tree *tree, struct node *caller, const struct place *place,
			      struct node **ret_entered)
{
	if (!place->outer)
		return *ret_entered = add_frame(tree, caller, place->frame);
	caller = add_place(tree, caller, place->outer, ret_entered);
	return caller ? add_frame(tree, caller, place->frame) : NULL;
}

static int make_frame(struct inline_frame *frame, const struct node *real, struct tree *tree)
{
	const struct place bare = { .frame = real->function };

	/* The real frame may have become another's since it last ran, such as [incomplete]. */
	if (frame->place && frame->place->function != real->function)
		frame->place = NULL;
	frame->innermost =
		add_place(tree, frame[-1].innermost, frame->place ?: &bare, &frame->entered);
	frame->real = frame->innermost ? real : NULL;
	return frame->innermost ? 0 : -ENOMEM;
}

static int resize(struct inline_stack *shadow, size_t count)
{
	if (array_reserve(&shadow->frames.at, &shadow->frames.capacity, count))
		return -ENOMEM;
	while (shadow->frames.count < count)
		shadow->frames.at[shadow->frames.count++] = (struct inline_frame){};
	shadow->frames.count = count;
	return 0;
}

int inline_stack_follow(struct inline_stack *shadow, const struct stack *stack, struct tree *tree,
			const struct place *place)
{
	const struct call_frame *real = stack->frames.at;
	size_t top = stack->frames.count - 1, at = top;
	int err = resize(shadow, top + 1);
	struct inline_frame *frames = shadow->frames.at;

	if (err)
		return err;
	frames[0].innermost = real[0].node;
	frames[top].place = place;

	/* A node stands for its owner and all its callers, so what lies below a sound frame is
	 * sound. */
	while (at > 1 && frames[at - 1].real != real[at - 1].node)
		at--;
	for (; !err && at <= top; at++)
		err = make_frame(&frames[at], real[at].node, tree);
	return err;
}

int inline_stack_fork(struct inline_stack *shadow, const struct stack *stack,
		      const struct inline_stack *parent, const struct stack *parent_stack)
{
	size_t count = stack->frames.count;

	shadow->frames.count = 0;
	if (resize(shadow, count))
		return -ENOMEM;
	/* The child's frames are those of the parent that end with its first kernel frame. */
	for (size_t at = 1; at < count; at++) {
		size_t from = parent_stack->kernel_base - (count - 1 - at);

		if (from < parent->frames.count)
			shadow->frames.at[at].place = parent->frames.at[from].place;
	}
	return 0;
}

void inline_stack_done(struct inline_stack *shadow)
{
	free(shadow->frames.at);
}
