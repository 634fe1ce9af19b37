/* SPDX-License-Identifier: MIT */
/*
 * A part of a trace record, scanned in advance by a worker thread. The part begins at a PSB that a
 * scanner would find whatever came before (see scan_find_split()). So the stream's own scanner can
 * stop at that PSB, take the worker's tokens, and go on from the worker's state.
 *
 * A record that opens with a PSB, as one does after each tick of the module, is scanned from its
 * start. That result can be used only if the stream's scanner is itself looking for a PSB.
 */
#ifndef PACKET_PRESCAN_H
#define PACKET_PRESCAN_H

#include "packet/scan.h"

struct prescan {
	const uint8_t *bytes; /* of the whole record */
	uint64_t offset;
	uint32_t signature;
	size_t from, to; /* the part of .bytes that was scanned */
	const struct token *tokens;
	size_t count;
	struct scanner scanner; /* as it stood at .to */
};

/* How a source that reads with several threads passes their prescans to the attribution thread. */
struct read_ahead {
	struct pool *pool;	       /* whose threads the source may use */
	const struct prescan *prescan; /* for the trace record being sent, or NULL */
};

/* Scans until @tokens is full or the bytes end. Returns false if no PSB is fit to begin at. */
bool prescan_run(struct prescan *prescan, const uint8_t *bytes, size_t size, uint64_t offset,
		 uint32_t signature, struct token *tokens, size_t capacity);

#endif /* PACKET_PRESCAN_H */
