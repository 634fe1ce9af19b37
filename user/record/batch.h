/* SPDX-License-Identifier: MIT */
/*
 * Records kept in memory, with the wraps of their trace packed. A batch is filled once, and then
 * shared by the service's stages and the flight recorder without another copy.
 *
 * A part is a run of batches that stands alone: it begins with a dump of all threads and vCPUs.
 */
#ifndef RECORD_BATCH_H
#define RECORD_BATCH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "record/sink.h"

/* Below malloc()'s threshold for mmap(), so that batches cost no page faults. */
#define BATCH_BYTES (120u << 10)

/* A batch can be in this many queues at once, and in one history. */
#define BATCH_QUEUES 2

struct batch {
	atomic_uint holders;
	bool begins_part;
	bool ends_part;
	bool packed; /* .records holds a whole part's chunks instead: see service/packed.h */
	uint64_t sequence;
	uint64_t began;	 /* the time of its part's host record */
	uint64_t time;	 /* of the latest record so far, in this batch or before it */
	uint64_t traced; /* the CPU time that its clock records cover */
	size_t size, capacity;
	size_t trace_size; /* the part of .size that CPU, trace, gap and clock records take */
	struct batch *next[BATCH_QUEUES];
	struct batch *newer; /* in the history */
	uint64_t records[];
};

/* Fills batches with records. Set .publish, and leave the rest zero. */
struct batcher {
	/* Takes each batch that is full or flushed. To keep it, call batch_hold(). */
	int (*publish)(struct batcher *batcher, struct batch *batch);
	struct batch *batch;  /* being filled, or NULL */
	bool begins_part;     /* of the next batch */
	uint64_t bytes;	      /* stored in all batches so far */
	uint64_t trace_bytes; /* the part of those that .trace_size counts */
};

int batcher_put(struct batcher *batcher, const struct ptwho_record *record, const void *payload);
int batcher_flush(struct batcher *batcher);
/* Flushes, and makes the next record the first of a part. */
int batcher_begin_part(struct batcher *batcher);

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

/* Not for a packed batch. */
int batch_replay(const struct batch *batch, struct record_sink *sink);

#endif /* RECORD_BATCH_H */
