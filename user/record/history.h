/* SPDX-License-Identifier: MIT */
/*
 * The flight recorder's memory, for `record --overwrite` and the service alike: the latest parts.
 *
 * Forgetting the oldest records one by one would lose the fork of a process that still runs. So it
 * forgets a part at a time, and what remains explains everything from its first dump on.
 */
#ifndef RECORD_HISTORY_H
#define RECORD_HISTORY_H

#include "record/batch.h"

/* A part should be no larger than this fraction of any limit. */
#define HISTORY_PARTS 8

/* Zero is an empty history. */
struct history {
	struct batch *first, *last;
	struct batch *second_part; /* its first batch, or NULL */
	uint64_t bytes, trace_bytes;
	uint64_t count; /* of batches */
	uint64_t parts; /* the unfinished one too */
};

/* Takes a reference to @batch, unless the first batch of its part is not in the history. */
void history_keep(struct history *history, struct batch *batch);

/* The newest part may have only just begun, so the one before it should stay whatever its size. */
static inline bool history_can_shrink(const struct history *history)
{
	return history->parts > 2;
}

/*
 * Takes a reference to @packed, and puts it in the place of the finished part that has its sequence
 * number. Returns that part's batches, linked by .newer, for the caller to release; or NULL.
 */
struct batch *history_replace(struct history *history, struct batch *packed);

void history_forget_oldest(struct history *history);
void history_clear(struct history *history);
int history_replay(const struct history *history, struct record_sink *sink);

#endif /* RECORD_HISTORY_H */
