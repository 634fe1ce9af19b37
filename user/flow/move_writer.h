/* SPDX-License-Identifier: MIT */
/*
 * Appends a walk's moves to a list, and gives each its instruction count and its end time. Only
 * packets have a time, so the time between two packets is shared among the moves between them, in
 * proportion to their instructions.
 *
 * That is done for many moves at once, to keep it out of the walk. Until then, the walk only notes
 * in each item and in each move how many instructions had run by then.
 */
#ifndef FLOW_MOVE_WRITER_H
#define FLOW_MOVE_WRITER_H

#include "flow/branch_list.h"
#include "flow/move.h"
#include "util/util.h"

/* Nearly every packet comes within this many instructions of the last. */
#define SHORT_STRETCH 256

struct move_writer {
	struct move_list *list;
	struct move *open; /* the move that is running */
	struct move *last_room;
	struct move *unsettled; /* the first move that lacks its time and its count */

	struct item *undated;		     /* the first item that the walk has not come to */
	uint64_t time;			     /* of the item before that */
	uint64_t executed;		     /* instructions so far. The walker adds to it */
	uint64_t counted;		     /* those in settled moves */
	uint64_t reciprocals[SHORT_STRETCH]; /* 2^32 / n, rounded down */
};

void move_writer_init(struct move_writer *writer);

/*
 * Prepares to append about @expected moves to @list. The caller then fills in the first, which is
 * .open. Returns 0 or -ENOMEM.
 */
int move_writer_start(struct move_writer *writer, struct move_list *list, size_t expected);

/* Advances the time to that of @item. Everything that is decoded so far ran before it. */
void move_writer_date(struct move_writer *writer, struct item *item);

/* Closes the open move. The caller fills in the next. Returns 0 or -ENOMEM. */
int move_writer_next(struct move_writer *writer);

/* Ends the open move at the time of @last, and brings the list's count up to date. */
void move_writer_finish(struct move_writer *writer, struct item *last);

static ALWAYS_INLINE void move_close(struct move *move, uint64_t executed,
				     const struct item *undated)
{
	move->executed = executed;
	move->next_item = undated;
}

#endif /* FLOW_MOVE_WRITER_H */
