// SPDX-License-Identifier: MIT
#include "flow/sprint.h"

/* A sprint ends after this many moves or jumps, since wrong code may have a loop of them. */
#define MAX_BRANCHES 2000

/*
 * A copy of what changes in struct walk. Each step below does either all of one block or nothing
 * that matters, and returns whether the sprint goes on.
 */
struct runner {
	struct walk *walk;
	struct block *block;
	struct item *next;
	struct move *open, *last_room;
	uint64_t bits, executed;
	size_t top; /* of the return stack */
	uint32_t tnt_tag, tip_tag, guest_tag;
	uint64_t until; /* a TIP from then on may be in another context */
	unsigned int jumps_left;
};

/* The block at @ip if it is known, and at the same privilege level. Remembers it in *@link. */
static ALWAYS_INLINE struct block *look_up(struct view *view, const struct block *from,
					   struct block **link, uint64_t ip)
{
	struct block *to = view_find(view, ip);

	if (!to || is_kernel_address(ip ^ from->ip))
		return NULL;
	if (link && to->section == from->section)
		*link = to;
	return to;
}

static ALWAYS_INLINE void take_item(struct runner *runner)
{
	runner->next++->executed = runner->executed;
}

/* Leaves .place alone, since a walk with places does not sprint. */
static ALWAYS_INLINE bool begin_move(struct runner *runner, enum move_kind kind, struct block *to)
{
	struct move *move = runner->open++;

	move->last_ip = runner->block->last_ip;
	move_close(move, runner->executed, runner->next);
	move[1].function = to->function;
	move[1].first_ip = to->ip;
	move[1].tag = to->arrival + runner->guest_tag + kind;
	runner->block = to;
	return runner->open != runner->last_room;
}

static ALWAYS_INLINE bool call(struct runner *runner, struct block *to)
{
	runner->top = (runner->top + 1) % RETURN_DEPTH;
	runner->walk->calls.callers[runner->top] = runner->block;
	return begin_move(runner, MOVE_CALL, to);
}

static ALWAYS_INLINE bool jump(struct runner *runner, struct block *to)
{
	if (to->function != runner->block->function)
		return begin_move(runner, runner->block->kind, to);
	runner->block = to;
	return --runner->jumps_left;
}

static ALWAYS_INLINE bool go_back(struct runner *runner, struct block *to)
{
	runner->walk->calls.callers[runner->top] = NULL;
	runner->top = (runner->top - 1) % RETURN_DEPTH;
	return begin_move(runner, MOVE_RETURN, to);
}

static ALWAYS_INLINE bool step_conditional(struct runner *runner)
{
	struct block *from = runner->block, *to;

	if (runner->bits << 1) {
		to = from->links[runner->bits >> 63];
		if (unlikely(!to))
			return false;
		runner->executed += from->instructions;
	} else {
		to = from->links[runner->next->value >> 63];
		if (unlikely(runner->next->tag != runner->tnt_tag || !to))
			return false;
		runner->executed += from->instructions;
		runner->bits = runner->next->value;
		take_item(runner);
	}
	runner->bits <<= 1;
	runner->block = to;
	return true;
}

/* Runs a block that ends with a direct branch. Returns where that leads, or NULL. */
static ALWAYS_INLINE struct block *take_direct(struct runner *runner)
{
	struct block *from = runner->block, *to = from->links[true];

	if (unlikely(runner->next->kind > ITEM_TIP) && runner->bits == NO_BITS)
		return NULL;
	if (unlikely(!to) && !(to = look_up(runner->walk->view, from, NULL, from->target)))
		return NULL;
	runner->executed += from->instructions;
	return to;
}

/* The same for a branch whose target is in the next item. */
static ALWAYS_INLINE struct block *take_tip(struct runner *runner)
{
	struct block *from = runner->block, *to = from->links[true];
	const struct item *tip = runner->next;

	if (unlikely(tip->tag != runner->tip_tag || tip->time >= runner->until))
		return NULL;
	if (unlikely(!to || to->ip != tip->value) &&
	    !(to = look_up(runner->walk->view, from, &from->links[true], tip->value)))
		return NULL;
	runner->executed += from->instructions;
	take_item(runner);
	return to;
}

static ALWAYS_INLINE bool step_compressed(struct runner *runner, bool needs_item)
{
	struct block *from = runner->block, *caller = runner->walk->calls.callers[runner->top], *to;
	uint64_t bits = needs_item ? runner->next->value : runner->bits;

	if (unlikely(!caller || !(bits >> 63)))
		return false;
	/* Only a section that is running is sure to be mapped still. */
	to = caller->links[false];
	if (unlikely(!to || caller->section != from->section)) {
		bool is_near = caller->section == from->section && caller->mode == from->mode;

		to = look_up(runner->walk->view, from, is_near ? &caller->links[false] : NULL,
			     caller->next_ip);
		if (!to)
			return false;
	}
	runner->executed += from->instructions;
	if (needs_item)
		take_item(runner);
	runner->bits = bits << 1;
	return go_back(runner, to);
}

static ALWAYS_INLINE bool step_return(struct runner *runner)
{
	struct block *to;

	if (likely(runner->walk->compresses)) {
		if (runner->bits << 1)
			return step_compressed(runner, false);
		if (runner->next->tag == runner->tnt_tag)
			return step_compressed(runner, true);
	}
	to = take_tip(runner);
	return to && go_back(runner, to);
}

static ALWAYS_INLINE bool step(struct runner *runner)
{
	struct block *to;

	while (runner->block->step == SPRINT_CONDITIONAL) {
		if (!step_conditional(runner))
			return false;
	}
	if (runner->block->step == SPRINT_RETURN)
		return step_return(runner);
	if (runner->block->step == SPRINT_CALL)
		return (to = take_direct(runner)) && call(runner, to);
	if (runner->block->step == SPRINT_JUMP)
		return (to = take_direct(runner)) && jump(runner, to);
	if (runner->block->step == SPRINT_INDIRECT_CALL)
		return (to = take_tip(runner)) && call(runner, to);
	if (runner->block->step == SPRINT_INDIRECT_JUMP)
		return (to = take_tip(runner)) && jump(runner, to);
	return false;
}

unsigned int sprint(struct walk *walk)
{
	struct move_writer *moves = &walk->moves;
	struct runner runner = {
		.walk = walk,
		.block = walk->block,
		.next = walk->next,
		.open = moves->open,
		.last_room = moves->open + min_u64(moves->last_room - moves->open, MAX_BRANCHES),
		.bits = walk->bits,
		.executed = moves->executed,
		.top = walk->calls.top,
		.tnt_tag = item_tag(ITEM_TNT, walk->guest ? ITEM_GUEST : 0, walk->mode),
		.tip_tag = item_tag(ITEM_TIP, walk->guest ? ITEM_GUEST : 0, walk->mode),
		.guest_tag = walk->guest ? MOVE_GUEST : 0,
		.until = min_u64(walk->sched_interval_end, walk->view->until),
		.jumps_left = MAX_BRANCHES,
	};
	unsigned int branches;

	if (runner.next != moves->undated || runner.open == runner.last_room)
		return 0;
	while (step(&runner))
		;
	if (runner.next != walk->next)
		moves->time = runner.next[-1].time;
	if (runner.open != moves->open)
		runner.open->last_ip = 0;
	walk->block = runner.block;
	walk->next = moves->undated = runner.next;
	walk->bits = runner.bits;
	walk->calls.top = runner.top;
	branches = MAX_BRANCHES - runner.jumps_left + (runner.open - moves->open);
	moves->open = runner.open;
	moves->executed = runner.executed;
	return branches;
}
