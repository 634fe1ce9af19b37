// SPDX-License-Identifier: MIT
#include "flow/walker.h"

#include <stdlib.h>

#include "flow/sprint.h"
#include "util/util.h"

/*
 * Wrong code can hold a loop of direct jumps, which uses no packets and would never end. Real code
 * does not run this many blocks without a packet.
 */
#define MAX_IDLE_BLOCKS 2000

/* For the first allocation of a piece's moves. It avoids most reallocations. */
#define MOVES_PER_ITEM 2

/* Results of the walk's functions, besides 0 and a negative errno. */
enum {
	WALK_BLIND = 1, /* the flow has left the code that we have */
	WALK_MISMATCH,
	WALK_ENDED,
	WALK_ON, /* no event falls in this block */
};

struct walker {
	const struct trace_index *trace_index;
	struct walk_options options;
	struct memory *memory;
	struct branch_list branches;
	struct piece *piece;
	struct map stretches; /* for places_of_block() */

	struct walk at;
	size_t sched_interval;
	bool mismatched; /* since a mismatch, calls may be missing from the return stack */
};

static int open_move(struct walker *walker, enum move_kind kind, const struct block *block)
{
	*walker->at.moves.open = (struct move){
		.function = block->function,
		.first_ip = block->ip,
		.kind = kind,
		.at_entry = block->arrival & MOVE_AT_ENTRY,
		.guest = walker->at.guest,
	};
	return block->exit == EXIT_BLIND ? WALK_BLIND : 0;
}

static int begin_move(struct walker *walker, enum move_kind kind, const struct block *block)
{
	return move_writer_next(&walker->at.moves) ?: open_move(walker, kind, block);
}

/* Opens the first move of a branch list. There is no open move to close before it. */
static int first_move(struct walker *walker, const struct block *block)
{
	int err = move_writer_start(&walker->at.moves, &walker->piece->moves,
				    walker->branches.items.count * MOVES_PER_ITEM);

	return err ?: open_move(walker, MOVE_ON, block);
}

#define BLIND(why, address) \
	(&(struct block){ .function = (why), .ip = (address), .exit = EXIT_BLIND })

static int go_blind(struct walker *walker, const struct function *why, enum move_kind kind,
		    uint64_t ip)
{
	return begin_move(walker, kind, BLIND(why, ip));
}

/*
 * Counts the first @count instructions of the walker's block, each in a move of its place. The one
 * after those gets its move too, since an interrupt there belongs to its line.
 */
static int execute_by_place(struct walker *walker, unsigned int count)
{
	const struct block *block = walker->at.block;
	const struct stretch *stretch;
	int err = places_of_block(walker->options.places, &walker->stretches, walker->memory, block,
				  &stretch);

	for (unsigned int done = 0; !err; stretch++) {
		if (walker->at.moves.open->place &&
		    walker->at.moves.open->place != stretch->place) {
			err = begin_move(walker, MOVE_ON, block);
			walker->at.moves.open->at_entry = false;
		}
		walker->at.moves.open->place = stretch->place;
		walker->at.moves.executed += min_u64(stretch->instructions, count - done);
		done += stretch->instructions;
		if (done > count || done >= block->instructions)
			break;
	}
	return err;
}

/* Counts the first @count instructions of the walker's block as having run. */
static int execute(struct walker *walker, unsigned int count)
{
	if (unlikely(walker->options.places))
		return execute_by_place(walker, count);
	walker->at.moves.executed += count;
	return 0;
}

/*
 * Selects the address space for @item by its time. A VM entry or exit can have the same time as the
 * packet before it, so if PIP's NR bit contradicts the interval, the previous one is used.
 */
static void change_context(struct walker *walker, const struct item *item)
{
	const struct sched_interval *sched_intervals = walker->piece->cpu_trace->sched_intervals.at;
	size_t count = walker->piece->cpu_trace->sched_intervals.count, at = walker->sched_interval;

	walker->at.guest = item->flags & ITEM_GUEST;
	walker->at.mode = item->mode;
	while (at + 1 < count && sched_intervals[at + 1].start <= item->time)
		at++;
	walker->sched_interval = at;
	walker->at.sched_interval_end = at + 1 < count ? sched_intervals[at + 1].start : UINT64_MAX;
	if (at &&
	    sched_intervals[at].owner->who.where == (walker->at.guest ? WHERE_HOST : WHERE_GUEST))
		at--;
	memory_enter(walker->memory, &sched_intervals[at].space_owner->who, item->time, item->mode);
}

static void enter_context(struct walker *walker, const struct item *item)
{
	if (unlikely(item->time >= walker->at.sched_interval_end ||
		     item->time > walker->at.view->until ||
		     (item->flags & ITEM_GUEST) != walker->at.guest ||
		     item->mode != walker->at.mode))
		change_context(walker, item);
}

/*
 * The slow path of find(). It brings the context up to the current time first, so that a region is
 * not looked up for the time of the last context change.
 */
static int find_anew(struct walker *walker, uint64_t ip)
{
	change_context(walker, &(struct item){ walker->at.moves.time, .flags = walker->at.guest,
					       .mode = walker->at.mode });
	return memory_find(walker->memory, ip, &walker->at.block);
}

static int find(struct walker *walker, uint64_t ip)
{
	walker->at.block = view_find(walker->at.view, ip);
	return likely(walker->at.block) ? 0 : find_anew(walker, ip);
}

/* A branch of @kind at @from has led to walker->at.block. Begins a new move if one is needed. */
static int arrive(struct walker *walker, enum move_kind kind, uint64_t from)
{
	if (likely(kind <= MOVE_INDIRECT_JUMP &&
		   walker->at.block->function == walker->at.moves.open->function &&
		   !(walker->options.every_branch && kind)))
		return 0;
	walker->at.moves.open->last_ip = from;
	return begin_move(walker, kind, walker->at.block);
}

static int take_direct(struct walker *walker, struct block *from, bool taken)
{
	walker->at.block = from->links[taken];
	if (unlikely(!walker->at.block)) {
		int err = find(walker, taken ? from->target : from->next_ip);

		if (err)
			return err;
		if (walker->at.block->exit != EXIT_BLIND &&
		    walker->at.block->section == from->section &&
		    (from->exit != EXIT_CONDITIONAL ||
		     walker->at.block->function == from->function))
			from->links[taken] = walker->at.block;
	}
	return arrive(walker, taken ? from->kind : MOVE_ON, from->last_ip);
}

static int take_tip(struct walker *walker, enum move_kind kind, uint64_t from)
{
	struct item *item = walker->at.next++;

	move_writer_date(&walker->at.moves, item);
	enter_context(walker, item);
	return find(walker, item->value) ?: arrive(walker, kind, from);
}

static struct item *peek(struct walker *walker)
{
	while (unlikely(walker->at.next->kind == ITEM_SYNC))
		walker->at.next++;
	return walker->at.next;
}

/* Returns whether a TNT bit is available, loading the next TNT item if needed. */
static bool has_bit(struct walker *walker)
{
	struct item *item = walker->at.next;

	if (walker->at.bits != NO_BITS)
		return true;
	if (item->kind != ITEM_TNT)
		return false;
	walker->at.bits = item->value;
	walker->at.next++;
	move_writer_date(&walker->at.moves, item);
	return true;
}

static bool take_bit(struct walker *walker)
{
	bool bit = walker->at.bits >> 63;

	walker->at.bits <<= 1;
	return bit;
}

/* With deferred TIPs, the TIP of this branch may come after a TNT that holds later branches. */
static int take_indirect(struct walker *walker, struct block *from)
{
	if (unlikely(walker->at.next->kind == ITEM_TNT && walker->at.next[1].kind == ITEM_TIP))
		has_bit(walker);
	if (unlikely(walker->at.next->kind != ITEM_TIP))
		return WALK_MISMATCH;
	if (from->kind == MOVE_CALL)
		return_stack_push(&walker->at.calls, from);
	return take_tip(walker, from->kind, from->last_ip);
}

/* Every return pops the CPU's stack, compressed or not. */
static int take_return(struct walker *walker, struct block *from)
{
	const struct block *caller = return_stack_pop(&walker->at.calls);

	if (!walker->at.compresses || !has_bit(walker))
		return take_indirect(walker, from);
	if (unlikely(!take_bit(walker)))
		return WALK_MISMATCH;
	if (likely(caller))
		return find(walker, caller->next_ip) ?: arrive(walker, MOVE_RETURN, from->last_ip);
	walker->at.moves.open->last_ip = from->last_ip;
	return go_blind(walker, walker->mismatched ? &function_mismatch : &function_hole,
			MOVE_RETURN, from->last_ip);
}

/*
 * Begins an [untraced] move at a TIP.PGD. If the packet has no IP, the CPU entered the privilege
 * level that is not traced, or tracing paused. A made-up IP then says user (0) or kernel.
 */
static int leave_trace(struct walker *walker, const struct item *item, enum move_kind kind)
{
	bool user =
		kind != MOVE_INTERRUPT && !(walker->piece->cpu_trace->setup.rtit_ctl & RTIT_USER);

	if (item->value)
		return go_blind(walker, &function_untraced, kind, item->value);
	return go_blind(walker, &function_untraced, MOVE_INTERRUPT, user ? 0 : UINT64_MAX);
}

static int take_interruption(struct walker *walker, unsigned int instructions)
{
	struct item *fup = walker->at.next;
	int err = execute(walker, instructions);

	if (err)
		return err;
	walker->at.moves.open->last_ip = fup->value;
	move_writer_date(&walker->at.moves, fup);
	if (fup[1].kind != ITEM_TIP && fup[1].kind != ITEM_PGD)
		return WALK_MISMATCH;
	if (fup->flags & ITEM_CUT)
		return WALK_ENDED;
	walker->at.next++;
	if (fup[1].kind == ITEM_PGD)
		return leave_trace(walker, walker->at.next++, MOVE_INTERRUPT);
	return take_tip(walker, fup->flags & ITEM_ABORTED ? MOVE_INDIRECT_JUMP : MOVE_INTERRUPT,
			fup->value);
}

static bool ends_trace(const struct block *block, const struct item *pgd)
{
	if (block->exit == EXIT_DIRECT)
		return pgd->value && block->target == pgd->value;
	return block->exit == EXIT_CR3 ? !pgd->value : block->exit != EXIT_BROKEN;
}

/* Takes a FUP or TIP.PGD that falls in the next block, or the list's end. Else gives WALK_ON. */
static int take_event(struct walker *walker)
{
	struct item *item = peek(walker);
	const struct block *block = walker->at.block;
	int count, err;

	if (item->kind == ITEM_END)
		return execute(walker, 0) ?: WALK_ENDED;
	if (item->kind == ITEM_FUP && item->value - block->ip <= block->last_ip - block->ip) {
		count = memory_count_before(walker->memory, block, item->value);
		if (count >= 0)
			return take_interruption(walker, count);
	}
	if (item->kind != ITEM_PGD || !ends_trace(block, item))
		return WALK_ON;
	err = execute(walker, block->instructions);
	if (err)
		return err;
	walker->at.moves.open->last_ip = block->last_ip;
	move_writer_date(&walker->at.moves, walker->at.next++);
	return leave_trace(walker, item, block->kind);
}

/* Decodes from the walker's block on, for as long as the code and the trace agree. */
static int follow(struct walker *walker)
{
	bool sprints = !walker->options.every_branch && !walker->options.places;
	unsigned int idle = 0;
	int err = 0;

	while (likely(!err)) {
		const struct item *next = walker->at.next;
		uint64_t bits = walker->at.bits;
		struct block *block;

		if (sprints)
			idle += sprint(&walker->at);
		if (next != walker->at.next || bits != walker->at.bits)
			idle = 0;
		block = walker->at.block;
		if (unlikely(walker->at.next->kind > ITEM_TIP) && walker->at.bits == NO_BITS) {
			err = take_event(walker);
			if (err != WALK_ON) {
				idle = 0;
				continue;
			}
		}
		err = execute(walker, block->instructions);
		if (unlikely(err))
			break;

		if (block->exit == EXIT_CONDITIONAL) {
			idle = 0;
			err = has_bit(walker) ? take_direct(walker, block, take_bit(walker)) :
						WALK_MISMATCH;
		} else if (block->exit == EXIT_DIRECT || block->exit == EXIT_CR3) {
			/*
			 * A call to the next instruction only reads the IP, and the CPU does not
			 * push it for RET compression.
			 */
			if (block->kind == MOVE_CALL && block->target != block->next_ip)
				return_stack_push(&walker->at.calls, block);
			err = ++idle > MAX_IDLE_BLOCKS ? WALK_MISMATCH :
							 take_direct(walker, block, true);
		} else if (block->exit == EXIT_RETURN) {
			idle = 0;
			err = take_return(walker, block);
		} else {
			idle = 0;
			err = block->exit == EXIT_INDIRECT ? take_indirect(walker, block) :
							     WALK_MISMATCH;
		}
	}
	return err;
}

/* Begins a move at the address that @item states, unless that is in the same blind function. */
static int emerge(struct walker *walker, const struct item *item, enum move_kind kind)
{
	const struct move from = *walker->at.moves.open;
	int err;

	enter_context(walker, item);
	err = find(walker, item->value);
	if (err)
		return err;
	walker->mismatched &= from.function->kind != FUNCTION_NO_IMAGE;
	if (kind != MOVE_INTERRUPT && walker->at.block->function == from.function &&
	    walker->at.guest == from.guest)
		return WALK_BLIND;

	/* A function that unknown code has called will return there. */
	if (walker->at.block->arrival & MOVE_AT_ENTRY && kind != MOVE_INTERRUPT &&
	    walker->at.guest == from.guest &&
	    is_kernel_address(item->value) == is_kernel_address(from.first_ip))
		return_stack_push(&walker->at.calls, NULL);
	return begin_move(walker, kind, walker->at.block);
}

/* In a hole, each taken bit among @bits may be a compressed return into any of its callers. */
static int stray(struct walker *walker, uint64_t bits)
{
	const struct move *open = walker->at.moves.open;

	if (!open->function->is_hole || open->kind == MOVE_STRAY || !walker->at.compresses ||
	    !(bits & (bits - 1)))
		return WALK_BLIND;
	return go_blind(walker, open->function, MOVE_STRAY, open->first_ip);
}

/* While in code that we lack, skips from one IP packet to the next until an IP is in known code. */
static int skip_blind(struct walker *walker)
{
	int state = stray(walker, walker->at.bits);

	walker->at.bits = NO_BITS;
	while (state == WALK_BLIND) {
		struct item *item = walker->at.next;
		bool interrupted = item > walker->branches.items.at && item[-1].kind == ITEM_FUP;

		/* In a hole, the CPU pushes and pops what we do not see. */
		if (walker->at.moves.open->function->is_hole)
			return_stack_clear(&walker->at.calls);
		if (item->kind == ITEM_END || item->flags & ITEM_CUT)
			return WALK_ENDED;
		walker->at.next++;
		if (item->kind == ITEM_TNT) {
			state = stray(walker, item->value);
			continue;
		}
		move_writer_date(&walker->at.moves, item);
		if (item->kind == ITEM_FUP)
			walker->at.moves.open->last_ip = item->value;
		else if (item->kind == ITEM_PGD)
			state = leave_trace(walker, item,
					    interrupted ? MOVE_INTERRUPT : MOVE_EMERGE);
		else
			state = emerge(walker, item, interrupted ? MOVE_INTERRUPT : MOVE_EMERGE);
	}
	return state;
}

/* Starts walking a branch list. Its first move is a MOVE_ON, which continues the piece before. */
static int begin_list(struct walker *walker, uint64_t time)
{
	struct item *item = walker->branches.items.at;
	uint64_t ctl = walker->piece->cpu_trace->setup.rtit_ctl;
	struct item start = *item;

	walker->at.next = walker->at.moves.undated = item;
	walker->at.bits = NO_BITS;
	walker->at.compresses = !(ctl & RTIT_DIS_RETC);
	walker->mismatched = false;
	walker->at.moves.time = start.time = time;
	return_stack_clear(&walker->at.calls);
	walker->sched_interval = cpu_trace_sched_interval_at(walker->piece->cpu_trace, time);
	memory_trim(walker->memory);
	change_context(walker, &start);
	if (item->kind != ITEM_SYNC)
		return first_move(walker,
				  BLIND(&function_untraced, ctl & RTIT_USER ? UINT64_MAX : 0));
	item->time = time;
	item->executed = walker->at.moves.executed;
	walker->at.moves.undated = ++walker->at.next;
	return find(walker, item->value) ?: first_move(walker, walker->at.block);
}

static int walk_list(struct walker *walker, uint64_t time)
{
	int state = begin_list(walker, time);

	while (state >= 0 && state != WALK_ENDED) {
		if (state == WALK_MISMATCH) {
			walker->piece->mismatches++;
			walker->mismatched = true;
			return_stack_clear(&walker->at.calls);
			state = go_blind(walker, &function_mismatch, MOVE_ON,
					 walker->at.moves.open->first_ip);
		} else {
			state = state == WALK_BLIND ? skip_blind(walker) : follow(walker);
		}
	}
	if (state < 0)
		return state;
	move_writer_finish(&walker->at.moves,
			   &walker->branches.items.at[walker->branches.items.count - 1]);
	return 0;
}

void walker_walk(struct walker *walker, struct piece *piece)
{
	const struct time_anchor *anchors = piece->cpu_trace->time_anchors.at;
	size_t at = piece->first;
	int err = 0;

	walker->piece = piece;
	while (!err && at < piece->last) {
		err = branch_list_decode(&walker->branches, walker->trace_index, piece->cpu_trace,
					 at, piece->last);
		if (!err)
			err = walk_list(walker, anchors[at].time);
		if (err || walker->branches.whole)
			break;
		for (at = walker->branches.reached; at < piece->last && !anchors[at].is_psb;)
			at++;
		if (anchors[at].is_psb || anchors[at].time > walker->at.moves.time) {
			walker->at.moves.time = max_u64(walker->at.moves.time, anchors[at].time);
			err = list_append(&piece->moves,
					  (struct move){ .end = walker->at.moves.time,
							 .function = &function_lost });
		}
	}
	piece->error = err;
}

struct walker *walker_new(const struct trace_index *trace_index, const struct walk_options *options)
{
	struct walker *walker = calloc(1, sizeof(*walker));

	if (!walker)
		return NULL;
	walker->trace_index = trace_index;
	walker->options = *options;
	walker->stretches = places_new_cache();
	walker->memory = memory_new(trace_index->code_map);
	if (!walker->memory) {
		free(walker);
		return NULL;
	}
	move_writer_init(&walker->at.moves);
	walker->at.view = memory_view(walker->memory);
	return walker;
}

void walker_free(struct walker *walker)
{
	if (!walker)
		return;
	memory_free(walker->memory);
	map_clear(&walker->stretches);
	branch_list_done(&walker->branches);
	free(walker);
}
