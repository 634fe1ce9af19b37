/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Who may use which part of one CPU's two rings, that of trace bytes and that of marks.
 *
 * Each tick publishes one mark, which owns the bytes written since the tick before. Marks .tail to
 * .head - 1 and their bytes are intact, and so is mark .tail - 1, whose clock pair opens a
 * snapshot. The CPU writes from .position and is stopped at .limit.
 */
#ifndef PTWHO_RING_H
#define PTWHO_RING_H

#include "portable.h"

struct ring {
	struct ptwho_mark *marks;
	u64 mark_count;
	u64 bytes;
	u64 region_bytes;
	bool single_entry; /* the CPU cannot go from one region to the next by itself */
	bool overwrite;

	u64 head;
	u64 tail;
	u64 consumed; /* the reader's tail, once checked */
	u64 position;
	u64 limit;
	u64 offset; /* bytes published */
	bool held;  /* a snapshot is being read */
};

u64 ring_mark_count(u64 ring_bytes);
/* The largest region worth having, for the ring and the CPU. */
u64 ring_region_bytes(u64 ring_bytes, bool single_entry);

static inline struct ptwho_mark *ring_mark(const struct ring *ring, u64 n)
{
	return &ring->marks[n & (ring->mark_count - 1)];
}

/* Takes the reader's word that it is done with the marks before @tail, unless that is nonsense. */
bool ring_consume(struct ring *ring, u64 tail);
/* Frees what was consumed; or when overwriting, as much as it takes to keep a quarter free. */
void ring_reclaim(struct ring *ring);
/* Until .held is cleared, overwrite only what is consumed from now on. */
void ring_hold(struct ring *ring);

/* Sets the place of @mark and appends it. Fails if there is no slot; a stop always finds one. */
bool ring_publish(struct ring *ring, struct ptwho_mark *mark);
/* Sets .position and .limit for the next tick. If that succeeds, so does publishing its mark. */
bool ring_reserve(struct ring *ring);

/* Whether the reader should run, to make room or because a mark is older than @stale_time. */
bool ring_is_due(const struct ring *ring, u64 stale_time);

#endif /* PTWHO_RING_H */
