/* SPDX-License-Identifier: MIT */
/*
 * Where records go: into a capture file, into attribution, or both.
 *
 * A source sends the host record first. Each CPU's trace, gap and clock records come in the order
 * of its stream. Sideband comes in any order, but always before the clock record and the trace
 * bytes that cover its time: a live source notes how far the rings reach, drains the sideband, and
 * only then drains the rings up to that point.
 */
#ifndef RECORD_SINK_H
#define RECORD_SINK_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <ptwho/record.h>

/* A sink's way to say that the rest of the input is of no use to it. */
#define SINK_HAS_ENOUGH (-ECANCELED)

struct record_sink {
	/* The payload is valid only during the call. A negative errno stops the source with it. */
	int (*put)(struct record_sink *sink, const struct ptwho_record *record,
		   const void *payload);
	/*
	 * If set, a source may use several threads, and scan trace records ahead of time. A sink
	 * that passes records on unchanged may copy this pointer from the sink after it.
	 */
	struct read_ahead *ahead;
};

static inline int record_put(struct record_sink *sink, const struct ptwho_record *record,
			     const void *payload)
{
	return sink->put(sink, record, payload);
}

/* The room that a record takes in a row of them, in memory or in a file. */
static inline size_t record_stored_bytes(size_t payload_bytes)
{
	return sizeof(struct ptwho_record) + ((payload_bytes + 7) & ~(size_t)7);
}

/* Whether it is part of one CPU's stream, as opposed to sideband. */
static inline bool record_is_of_stream(const struct ptwho_record *record)
{
	return record->type >= PTWHO_RECORD_CPU && record->type <= PTWHO_RECORD_GAP;
}

/* Whether it holds code, which only the decoding of functions needs. */
static inline bool record_is_code(const struct ptwho_record *record)
{
	return record->type >> 8 == PTWHO_RECORD_CODE >> 8;
}

/* Whether it stands for a missing piece of a file, which may have held records of any kind. */
static inline bool sideband_loss_is_damage(const struct ptwho_sideband_lost *lost)
{
	return !lost->count && !(lost->flags & PTWHO_LOST_CONTINUES);
}

/* Copies a payload into a struct that may be of another release: cuts it, or pads it with zeros. */
static inline void record_read(void *to, size_t size, const struct ptwho_record *record,
			       const void *payload)
{
	size_t have = record->size < size ? record->size : size;

	if (have)
		memcpy(to, payload, have);
	memset((char *)to + have, 0, size - have);
}

#endif /* RECORD_SINK_H */
