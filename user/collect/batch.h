/* SPDX-License-Identifier: MIT */
/*
 * Records copied out of the rings. A batch is filled once, and then shared by the stages and the
 * flight recorder without another copy.
 *
 * A part is a run of batches that stands alone: the first begins with a host record.
 */
#ifndef COLLECT_BATCH_H
#define COLLECT_BATCH_H

#include <stdatomic.h>

#include "capture/sink.h"
#include "collect/config.h"

/* Below malloc()'s threshold for mmap(), so that batches cost no page faults. */
#define BATCH_BYTES (120u << 10)

struct batch {
	atomic_uint holders;
	bool begins_part;
	bool ends_part;
	uint64_t sequence;
	uint64_t time;	 /* the latest in the stream so far */
	uint64_t traced; /* the CPU time that its clock records cover */
	size_t size, capacity;
	struct batch *next[STAGES + 1]; /* in each stage's queue, and last in the recorder */
	uint64_t records[];
};

/* With room for BATCH_BYTES or for @record, and one holder. NULL if memory ran out. */
struct batch *batch_new(const struct ptwho_record *record);
/* Returns false if there is no room. */
bool batch_append(struct batch *batch, const struct ptwho_record *record, const void *payload);
/* Gives back the room that is left, which may move it. */
struct batch *batch_seal(struct batch *batch);

static inline struct batch *batch_hold(struct batch *batch)
{
	batch->holders++;
	return batch;
}

/* Accepts NULL. */
void batch_release(struct batch *batch);

static inline size_t batch_bytes(const struct batch *batch)
{
	return sizeof(*batch) + batch->size;
}

int batch_replay(const struct batch *batch, struct record_sink *sink);

#endif /* COLLECT_BATCH_H */
