// SPDX-License-Identifier: MIT
#include "flow/walker.h"

#include <stdlib.h>

#include "capture/rtit.h"
#include "flow/distill.h"
#include "flow/memory.h"
#include "flow/opcode.h"
#include "util/util.h"

/* As many returns as a CPU can compress. */
#define RETURN_DEPTH 64

/* Wrong code can hold a loop that needs no trace. No real code goes on so long without any. */
#define MOST_IDLE_BLOCKS 20000

#define CALL_BYTES 5

/* What the steps of a walk give, besides 0 and a negative errno. */
enum {
	WALK_BLIND = 1, /* the flow has left the code that we have */
	WALK_MISMATCH,
	WALK_ENDED,
};

struct walker {
	const struct itinerary *itinerary;
	struct walk_options options;
	struct memory *memory;
	struct distillate run;
	struct pt_block_decoder *decoder;
	struct piece *piece;

	const struct item *next; /* the first that is not used up, but for .bits */
	uint64_t bits;
	unsigned int bit_count;
	size_t stint;
	bool guest;
	uint8_t mode;

	struct move *move; /* the open one */
	struct place place;
	enum move_kind branch; /* that has been taken, to a place that is not yet known */
	bool must_move;

	/* The time since .time is shared among the moves from .undated on, by instructions. */
	uint64_t time;
	size_t undated;
	uint32_t dated_instructions; /* of the first of them */

	/* libipt forgets these calls when it starts again, but the CPU does not. */
	uint64_t calls[RETURN_DEPTH];
	unsigned int call_top, call_count;
	bool mismatched; /* since the run began, so a call may have gone unseen for that reason */
};

static void share_time(struct walker *walker, uint64_t length)
{
	struct move *first = walker->piece->moves.at + walker->undated;
	int64_t passed = -(int64_t)walker->dated_instructions, all = passed;
	double pace;

	for (struct move *move = first; move <= walker->move; move++)
		all += move->instructions;
	pace = all ? (double)length / (double)all : 0;
	for (struct move *move = first; move < walker->move; move++) {
		passed += move->instructions;
		move->end = walker->time + min_u64((uint64_t)(pace * (double)passed + 0.5), length);
	}
	walker->undated = walker->move - walker->piece->moves.at;
}

/* Everything that is decoded so far ran before @item. */
static inline void date(struct walker *walker, const struct item *item)
{
	uint64_t time = max_u64(item->time, walker->time);

	if (walker->move != walker->piece->moves.at + walker->undated)
		share_time(walker, item->flags & ITEM_WOKE ? 0 : time - walker->time);
	walker->dated_instructions = walker->move->instructions;
	walker->move->end = walker->time = time;
}

static int begin_move(struct walker *walker, enum move_kind kind, uint64_t ip)
{
	const struct function *function = walker->place.function;
	struct piece *piece = walker->piece;
	bool at_entry = function->kind <= FUNCTION_SWITCH && ip == walker->place.start;
	int err = list_append(&piece->moves, (struct move){ walker->time, function, ip,
							    function_is_blind(function) ? 0 : ip, 0,
							    kind, at_entry, walker->guest });

	if (!err)
		walker->move = &piece->moves.at[piece->moves.count - 1];
	walker->branch = MOVE_ON;
	walker->must_move = false;
	return err;
}

static int go_blind(struct walker *walker, const struct function *why, enum move_kind kind,
		    uint64_t ip)
{
	walker->place = (struct place){ .function = why };
	return begin_move(walker, kind, ip) ?: WALK_BLIND;
}

static inline bool is_here(const struct walker *walker, uint64_t ip)
{
	return ip - walker->place.start < walker->place.size;
}

static inline void push_call(struct walker *walker, uint64_t site)
{
	walker->calls[++walker->call_top % RETURN_DEPTH] = site;
	walker->call_count += walker->call_count < RETURN_DEPTH;
}

static inline uint64_t pop_call(struct walker *walker)
{
	if (!walker->call_count)
		return 0;
	walker->call_count--;
	return walker->calls[walker->call_top-- % RETURN_DEPTH];
}

/* The branch that was taken last has led to @ip. */
static inline int arrive(struct walker *walker, uint64_t ip)
{
	enum move_kind kind = walker->branch;
	int err;

	if (likely(kind <= MOVE_INDIRECT_JUMP && is_here(walker, ip) && !walker->must_move)) {
		walker->branch = MOVE_ON;
		return 0;
	}
	if (kind == MOVE_CALL && ip != walker->move->last_ip + CALL_BYTES)
		push_call(walker, walker->move->last_ip);
	err = is_here(walker, ip) ? 0 : memory_find(walker->memory, ip, &walker->place);
	err = err ?: begin_move(walker, kind, ip);
	return err ?: walker->place.code ? 0 : WALK_BLIND;
}

/* A VM entry or exit can share its time with the packet before it. The NR bit settles that. */
static void enter_context(struct walker *walker, const struct item *item)
{
	const struct stint *stints = walker->piece->lane->stints.at;
	size_t count = walker->piece->lane->stints.count, at = walker->stint;
	bool guest = item->flags & ITEM_GUEST;

	while (at + 1 < count && stints[at + 1].start <= item->time)
		at++;
	walker->stint = at;
	if (at && stints[at].owner->who.where == (guest ? WHERE_HOST : WHERE_GUEST))
		at--;
	walker->guest = guest;
	walker->mode = item->mode;
	if (memory_enter(walker->memory, &stints[at].owner->who, item->time)) {
		pt_blk_set_image(walker->decoder, memory_image(walker->memory));
		walker->place.size = 0;
	}
}

/* Uses up the packets that libipt has read to end a block. Returns whether a TIP was among them. */
static inline bool catch_up(struct walker *walker)
{
	bool has_tip = false;
	uint64_t offset = 0;

	pt_blk_get_offset(walker->decoder, &offset);
	for (; walker->next->at < offset && walker->next->kind <= ITEM_TIP; walker->next++) {
		const struct item *item = walker->next;

		if (unlikely(item->flags & ITEM_NEW_MODE) && item->at + MODE_BYTES >= offset)
			break;
		if (item->kind == ITEM_SYNC)
			continue;
		date(walker, item);
		if (item->kind == ITEM_TNT) {
			walker->bits = item->value;
			walker->bit_count = item->count;
		} else {
			has_tip = true;
		}
	}
	return has_tip;
}

static enum move_kind kind_of_branch(const struct walker *walker, uint64_t ip)
{
	uint64_t offset = ip - walker->place.start;

	return opcode_branch_kind(walker->place.code + offset, walker->place.code_bytes - offset);
}

/* For a return, *@ret_site becomes the call that it goes back to if it is compressed, or 0. */
static inline int take_block(struct walker *walker, const struct pt_block *block,
			     uint64_t *ret_site)
{
	int err = arrive(walker, block->ip);
	bool has_tip;

	if (unlikely(err))
		return err;
	walker->move->instructions += block->ninsn;
	walker->must_move = walker->move->instructions > INT32_MAX;
	if (unlikely(!is_here(walker, block->end_ip)) && (err = arrive(walker, block->end_ip)))
		return err;
	walker->move->last_ip = block->end_ip;
	has_tip = catch_up(walker);

	switch (block->iclass) {
	case ptic_cond_jump:
		if (walker->bit_count && walker->bits >> --walker->bit_count & 1)
			walker->branch = MOVE_JUMP;
		break;
	case ptic_call:
		walker->branch = MOVE_CALL;
		break;
	case ptic_return:
		walker->branch = MOVE_RETURN;
		walker->bit_count -= walker->bit_count && !has_tip;
		*ret_site = pop_call(walker);
		break;
	default:
		if (has_tip)
			walker->branch = kind_of_branch(walker, block->end_ip);
		else if (block->iclass == ptic_jump)
			walker->branch = MOVE_JUMP;
	}
	walker->must_move |= walker->options.every_branch && walker->branch;
	if (!has_tip)
		return 0;
	enter_context(walker, walker->next - 1);
	return arrive(walker, walker->next[-1].value);
}

/* Without a target, the code is of the privilege that is not traced; or the trace has paused. */
static int leave_trace(struct walker *walker, const struct item *item, bool interrupted)
{
	bool user = !interrupted && !(walker->piece->lane->setup.rtit_ctl & RTIT_USER);
	uint64_t ip = item->value ?: user ? 0 : UINT64_MAX;
	enum move_kind kind = !interrupted && item->value ? walker->branch : MOVE_INTERRUPT;

	walker->call_count = 0;
	return go_blind(walker, &function_untraced, kind, ip);
}

/* Takes an interruption, or the end of tracing. libipt has come to the place where it happens. */
static int take_event(struct walker *walker, const struct pt_event *event)
{
	const struct item *item;
	int err;

	if (event->type != ptev_async_branch && event->type != ptev_async_disabled &&
	    event->type != ptev_disabled)
		return 0;
	while (walker->next->kind == ITEM_SYNC)
		walker->next++;
	item = walker->next;
	if (item->kind != (event->type == ptev_disabled ? ITEM_PGD : ITEM_FUP))
		return WALK_MISMATCH;
	if (item->kind == ITEM_PGD) {
		date(walker, walker->next++);
		return leave_trace(walker, item, false);
	}

	err = arrive(walker, item->value);
	if (err)
		return err;
	walker->move->last_ip = item->value;
	date(walker, item);
	if (item[1].kind != ITEM_TIP && item[1].kind != ITEM_PGD)
		return WALK_MISMATCH;
	walker->next += 2;
	if (item->flags & ITEM_CUT)
		return WALK_ENDED;
	if (item[1].kind == ITEM_PGD)
		return leave_trace(walker, &item[1], true);
	enter_context(walker, &item[1]);
	walker->branch = item->flags & ITEM_ABORTED ? MOVE_INDIRECT_JUMP : MOVE_INTERRUPT;
	return arrive(walker, item[1].value);
}

static int restart(struct walker *walker, uint64_t ip)
{
	return pt_blk_sync_set(walker->decoder,
			       distill_restart(&walker->run, walker->next, ip, walker->mode,
					       walker->bits, walker->bit_count));
}

/* A return whose call came before libipt's last start. Gives libipt's status in *@ret_status. */
static int return_unaided(struct walker *walker, uint64_t site, int *ret_status)
{
	struct place place = {};
	size_t length = 0;
	int err = site ? memory_find(walker->memory, site, &place) : 0;

	if (err)
		return err;
	if (place.code)
		length = opcode_call_length(place.code + (site - place.start),
					    place.code_bytes - (site - place.start));
	if (!length)
		return go_blind(walker,
				walker->mismatched ? &function_mismatch : &function_no_image,
				MOVE_RETURN, walker->move->last_ip);
	*ret_status = restart(walker, site + length);
	return 0;
}

/* Decodes from @ip on for as long as the code and the trace agree. */
static int follow(struct walker *walker, uint64_t ip)
{
	const struct item *progress = walker->next;
	int status = restart(walker, ip), err = 0;
	unsigned int idle = 0;

	while (!err && status >= 0) {
		struct pt_event event;
		struct pt_block block;
		uint64_t site = 0;

		idle = progress == walker->next ? idle + 1 : 0;
		progress = walker->next;
		if (unlikely(idle > MOST_IDLE_BLOCKS))
			return WALK_MISMATCH;
		if (unlikely(status & pts_event_pending)) {
			status = pt_blk_event(walker->decoder, &event, sizeof(event));
			err = status < 0 ? 0 : take_event(walker, &event);
			continue;
		}
		if (unlikely(walker->next->kind == ITEM_END && !walker->bit_count))
			return WALK_ENDED;

		status = pt_blk_next(walker->decoder, &block, sizeof(block));
		if (likely(block.ninsn))
			err = take_block(walker, &block, &site);
		if (likely(status >= 0) || err)
			continue;
		if (status == -pte_retstack_empty) {
			err = return_unaided(walker, site, &status);
		} else if (status == -pte_nomap && block.ninsn) {
			status = 0;
		} else if (status == -pte_nomap && !is_here(walker, block.ip)) {
			/* Arriving loads the code, if there is any. */
			err = arrive(walker, block.ip);
			status = 0;
		}
	}
	return err ?: status == -pte_eos ? WALK_ENDED : WALK_MISMATCH;
}

/* Begins a move at the address that @item states, unless that is in the same blind function. */
static int emerge(struct walker *walker, const struct item *item, enum move_kind kind)
{
	const struct move from = *walker->move;
	int err;

	enter_context(walker, item);
	err = memory_find(walker->memory, item->value, &walker->place);
	walker->mismatched &= from.function->kind != FUNCTION_NO_IMAGE;
	if (err || (kind != MOVE_INTERRUPT && walker->place.function == from.function &&
		    walker->guest == from.guest))
		return err;
	err = begin_move(walker, kind, item->value);

	/* A function that unknown code has called will return there. */
	if (!err && walker->move->at_entry && kind != MOVE_INTERRUPT &&
	    walker->guest == from.guest &&
	    is_kernel_address(item->value) == is_kernel_address(from.first_ip))
		push_call(walker, 0);
	return err;
}

/* Blind, we go from one stated address to the next, until one is in code that we have. */
static int grope(struct walker *walker)
{
	bool compresses = !(walker->piece->lane->setup.rtit_ctl & RTIT_DIS_RETC);
	enum move_kind kind = walker->bit_count && compresses ? MOVE_STRAY : MOVE_EMERGE;
	int err = 0;

	walker->bit_count = 0;
	while (err >= 0 && !walker->place.code) {
		const struct item *item = walker->next;
		bool interrupted = item > walker->run.items.at && item[-1].kind == ITEM_FUP;

		if (item->kind == ITEM_END || item->flags & ITEM_CUT)
			return WALK_ENDED;
		walker->next++;
		if (item->kind == ITEM_TNT) {
			kind = compresses ? MOVE_STRAY : kind;
			continue;
		}
		date(walker, item);
		walker->branch = MOVE_EMERGE;
		if (item->kind == ITEM_FUP)
			walker->move->last_ip = item->value;
		else if (item->kind == ITEM_PGD)
			err = leave_trace(walker, item, interrupted);
		else
			err = emerge(walker, item, interrupted ? MOVE_INTERRUPT : kind);
	}
	walker->branch = MOVE_ON;
	return err;
}

/* The first move goes on with what the piece before was doing. */
static int begin_run(struct walker *walker, uint64_t time)
{
	const struct item *item = walker->run.items.at;
	struct item start = *item;
	int err;

	walker->next = item;
	walker->mismatched = false;
	walker->time = start.time = time;
	walker->undated = walker->piece->moves.count;
	walker->dated_instructions = walker->bit_count = walker->call_count = 0;
	walker->stint = lane_stint_at(walker->piece->lane, time);
	enter_context(walker, &start);
	pt_blk_set_image(walker->decoder, memory_image(walker->memory));
	if (item->kind != ITEM_SYNC)
		return go_blind(walker, &function_untraced, MOVE_ON,
				walker->piece->lane->setup.rtit_ctl & RTIT_USER ? UINT64_MAX : 0);
	walker->next++;
	err = memory_find(walker->memory, item->value, &walker->place) ?:
		      begin_move(walker, MOVE_ON, item->value);
	return err ?: walker->place.code ? 0 : WALK_BLIND;
}

static int walk_run(struct walker *walker, uint64_t time)
{
	int state = begin_run(walker, time);

	while (state >= 0 && state != WALK_ENDED) {
		if (state == WALK_MISMATCH) {
			walker->piece->mismatches++;
			walker->mismatched = true;
			walker->call_count = 0;
			state = go_blind(walker, &function_mismatch, MOVE_ON,
					 walker->move->first_ip);
		} else if (state == WALK_BLIND) {
			state = grope(walker);
		} else {
			state = follow(walker, walker->move->first_ip);
		}
	}
	if (state < 0)
		return state;
	date(walker, &walker->run.items.at[walker->run.items.count - 1]);
	return 0;
}

static int decode_run(struct walker *walker, uint64_t time)
{
	struct pt_config config;
	int err;

	pt_config_init(&config);
	config.begin = walker->run.bytes;
	config.end = config.begin + walker->run.size;
	config.flags.variant.block.end_on_call = 1;
	config.flags.variant.block.end_on_jump = 1;
	walker->decoder = pt_blk_alloc_decoder(&config);
	if (!walker->decoder)
		return -ENOMEM;
	err = walk_run(walker, time);
	pt_blk_free_decoder(walker->decoder);
	return err;
}

void walker_walk(struct walker *walker, struct piece *piece)
{
	const struct waypoint *points = piece->lane->waypoints.at;
	size_t at = piece->first;
	int err = 0;

	walker->piece = piece;
	while (!err && at < piece->last) {
		err = distill(&walker->run, walker->itinerary, piece->lane, at, piece->last) ?:
			      decode_run(walker, points[at].time);
		if (err || walker->run.whole)
			break;
		for (at = walker->run.reached; at < piece->last && !points[at].is_psb;)
			at++;
		if (points[at].is_psb || points[at].time > walker->time) {
			walker->time = max_u64(walker->time, points[at].time);
			err = go_blind(walker, &function_lost, MOVE_ON, 0);
			err = err < 0 ? err : 0;
		}
	}
	piece->error = err;
}

struct walker *walker_new(const struct itinerary *itinerary, const struct walk_options *options)
{
	struct walker *walker = calloc(1, sizeof(*walker));

	if (!walker)
		return NULL;
	walker->itinerary = itinerary;
	walker->options = *options;
	walker->memory = memory_new(itinerary->atlas);
	if (walker->memory)
		return walker;
	free(walker);
	return NULL;
}

void walker_free(struct walker *walker)
{
	if (!walker)
		return;
	memory_free(walker->memory);
	distillate_done(&walker->run);
	free(walker);
}
