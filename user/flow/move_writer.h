/* SPDX-License-Identifier: MIT */
/*
 * Appends a walk's moves to a list, and gives each its instruction count and its end time. Only
 * packets have a time, so the time between two packets is shared among the moves between them, in
 * proportion to their instructions.
 *
 * What runs for every move or packet is inline here, since it is part of the walker's hot loop.
 */
#ifndef FLOW_MOVE_WRITER_H
#define FLOW_MOVE_WRITER_H

#include "flow/block.h"
#include "flow/branch_list.h"
#include "flow/move.h"
#include "util/util.h"

/* Nearly every packet comes within this many instructions of the last. */
#define SHORT_STRETCH 256

struct move_writer {
	struct move_list *list;
	struct move *open; /* the move that is running */
	struct move *last_room;

	uint64_t time;			     /* of the last packet */
	struct move *undated;		     /* the first move that ends after that packet */
	uint64_t executed;		     /* instructions so far. The walker adds to it */
	uint64_t dated, counted;	     /* instructions at .time, and in closed moves */
	uint64_t reciprocals[SHORT_STRETCH]; /* 2^32 / n, rounded down */
};

void move_writer_init(struct move_writer *writer);

/*
 * Prepares to append about @expected moves to @list. The caller then fills in the first with
 * move_writer_open(). Returns 0 or -ENOMEM.
 */
int move_writer_start(struct move_writer *writer, struct move_list *list, size_t expected);

/* Ends the open move at the time of the last packet, and brings the list's count up to date. */
void move_writer_finish(struct move_writer *writer);

/* Makes room for a move after the open one. Returns 0 or -ENOMEM. */
int move_writer_grow(struct move_writer *writer);

/*
 * Shares @length of time among the closed moves that have no time yet. Until now, the .end of each
 * has held the number of instructions since writer->time.
 */
static ALWAYS_INLINE void move_writer_share_time(struct move_writer *writer, uint64_t length)
{
	uint64_t all = writer->executed - writer->dated, pace;
	struct move *move = writer->undated;

	if (likely(length < 1u << 31 && all < SHORT_STRETCH)) {
		pace = length * writer->reciprocals[all];
		for (; move < writer->open; move++)
			move->end = writer->time + ((pace * move->end + (1u << 31)) >> 32);
	} else {
		for (; move < writer->open; move++)
			move->end = writer->time + (__uint128_t)length * move->end / (all ?: 1);
	}
	writer->undated = move;
}

/* Advances the time to that of @item. Everything that is decoded so far ran before it. */
static ALWAYS_INLINE void move_writer_date(struct move_writer *writer, const struct item *item)
{
	uint64_t time = max_u64(item->time, writer->time);

	if (writer->open != writer->undated)
		move_writer_share_time(writer, item->flags & ITEM_WOKE ? 0 : time - writer->time);
	writer->dated = writer->executed;
	writer->time = time;
}

static ALWAYS_INLINE void move_writer_close(struct move_writer *writer)
{
	writer->open->end = writer->executed - writer->dated;
	writer->open->instructions = writer->executed - writer->counted;
	writer->counted = writer->executed;
}

/* Closes the open move. The caller fills in the next with move_writer_open(). 0 or -ENOMEM. */
static ALWAYS_INLINE int move_writer_next(struct move_writer *writer)
{
	if (unlikely(writer->open == writer->last_room) && move_writer_grow(writer))
		return -ENOMEM;
	move_writer_close(writer);
	writer->open++;
	return 0;
}

static ALWAYS_INLINE void move_writer_open(struct move_writer *writer, enum move_kind kind,
					   const struct block *block, bool guest)
{
	struct move *move = writer->open;

	move->function = block->function;
	move->first_ip = block->ip;
	move->last_ip = 0;
	move->place = 0;
	move->kind = kind;
	move->at_entry = block->at_entry;
	move->guest = guest;
}

#endif /* FLOW_MOVE_WRITER_H */
