/* SPDX-License-Identifier: MIT */
/* Cuts the selected trace into pieces at its PSBs, one at a time and in order of their starts. */
#ifndef FLOW_PIECES_H
#define FLOW_PIECES_H

#include "flow/walker.h"
#include "util/heap.h"

struct pieces {
	struct trace_index *trace_index;
	uint64_t margin; /* of time around a selected thread, to take in its switches */
	uint64_t bytes;	 /* of the pieces that have been cut */
	struct cutter *cutters;
	struct heap waiting;
};

/* Set the first two fields and zero the rest. Returns 0 or -ENOMEM. Call pieces_done() even then.
 */
int pieces_start(struct pieces *pieces);
void pieces_done(struct pieces *pieces);

/* Sets the place of the next piece in @piece. Returns 1, 0 after the last, or -ENOMEM. */
int pieces_next(struct pieces *pieces, struct piece *piece);

#endif /* FLOW_PIECES_H */
