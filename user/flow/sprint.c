// SPDX-License-Identifier: MIT
#include "flow/sprint.h"

/*
 * A copy of what changes in struct walk. Each step below either does all of one block and returns
 * true, or changes nothing that matters and returns false.
 */
struct runner {
	struct walk *walk;
	struct block *block;
	struct item *next;
	struct move *open;
	uint64_t bits, executed;
	size_t top; /* of the return stack */
	uint32_t tnt_tag, tip_tag;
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

static ALWAYS_INLINE void begin_move(struct runner *runner, enum move_kind kind, struct block *to)
{
	runner->open->last_ip = runner->block->last_ip;
	move_close(runner->open++, runner->executed, runner->next);
	move_open(runner->open, kind, to, runner->walk->guest);
	runner->open->is_plain = to->is_plain;
	runner->block = to;
}

static ALWAYS_INLINE void call(struct runner *runner, struct block *to, bool is_pushed)
{
	if (likely(is_pushed)) {
		runner->top = (runner->top + 1) % RETURN_DEPTH;
		runner->walk->calls.callers[runner->top] = runner->block;
	}
	begin_move(runner, MOVE_CALL, to);
}

static ALWAYS_INLINE void jump(struct runner *runner, struct block *to)
{
	if (to->function == runner->block->function)
		runner->block = to;
	else
		begin_move(runner, runner->block->kind, to);
}

static ALWAYS_INLINE void go_back(struct runner *runner, struct block *to)
{
	runner->walk->calls.callers[runner->top] = NULL;
	runner->top = (runner->top - 1) % RETURN_DEPTH;
	begin_move(runner, MOVE_RETURN, to);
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

static ALWAYS_INLINE bool step_direct(struct runner *runner)
{
	struct block *from = runner->block, *to = from->links[true];

	if (unlikely(runner->next->kind > ITEM_TIP) && runner->bits == NO_BITS)
		return false;
	if (unlikely(!to) && !(to = look_up(runner->walk->view, from, NULL, from->target)))
		return false;
	runner->executed += from->instructions;
	if (from->kind == MOVE_CALL)
		call(runner, to, from->target != from->next_ip);
	else
		jump(runner, to);
	return true;
}

static ALWAYS_INLINE bool step_indirect(struct runner *runner)
{
	struct block *from = runner->block, *to = from->links[true];
	const struct item *tip = runner->next;

	if (unlikely(tip->tag != runner->tip_tag || tip->time >= runner->until))
		return false;
	if (unlikely(!to || to->ip != tip->value) &&
	    !(to = look_up(runner->walk->view, from, &from->links[true], tip->value)))
		return false;
	if (unlikely(from->kind > MOVE_RETURN))
		return false;
	runner->executed += from->instructions;
	take_item(runner);
	if (from->kind == MOVE_CALL)
		call(runner, to, true);
	else if (from->kind == MOVE_RETURN)
		go_back(runner, to);
	else
		jump(runner, to);
	return true;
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
	go_back(runner, to);
	return true;
}

static ALWAYS_INLINE bool step_return(struct runner *runner)
{
	if (likely(runner->walk->compresses)) {
		if (runner->bits << 1)
			return step_compressed(runner, false);
		if (runner->next->tag == runner->tnt_tag)
			return step_compressed(runner, true);
	}
	return step_indirect(runner);
}

static ALWAYS_INLINE bool step(struct runner *runner)
{
	while (runner->block->exit == EXIT_CONDITIONAL) {
		if (!step_conditional(runner))
			return false;
	}
	if (unlikely(runner->open == runner->walk->moves.last_room))
		return false;
	if (runner->block->exit == EXIT_RETURN)
		return step_return(runner);
	if (runner->block->exit == EXIT_DIRECT)
		return step_direct(runner) && --runner->jumps_left;
	return runner->block->exit == EXIT_INDIRECT && step_indirect(runner);
}

unsigned int sprint(struct walk *walk)
{
	struct move_writer *moves = &walk->moves;
	struct runner runner = {
		.walk = walk,
		.block = walk->block,
		.next = walk->next,
		.open = moves->open,
		.bits = walk->bits,
		.executed = moves->executed,
		.top = walk->calls.top,
		.tnt_tag = item_tag(ITEM_TNT, walk->guest ? ITEM_GUEST : 0, walk->mode),
		.tip_tag = item_tag(ITEM_TIP, walk->guest ? ITEM_GUEST : 0, walk->mode),
		.until = min_u64(walk->sched_interval_end, walk->view->until),
		.jumps_left = MAX_SPRINT_JUMPS,
	};

	if (runner.next != moves->undated)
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
	moves->open = runner.open;
	moves->executed = runner.executed;
	return MAX_SPRINT_JUMPS - runner.jumps_left;
}
