/* SPDX-License-Identifier: MIT */
/*
 * A part of a trace record, scanned ahead of time on another thread. It begins at a PSB that every
 * scanner would find, so the stream's own scanner can stop there and take over its state
 * afterwards. A record that opens with a PSB, as after each tick, is scanned from its start, which
 * is of use only to a scanner that is looking for one.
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

/* How a source that reads with several threads hands their work to the one that attributes. */
struct read_ahead {
	unsigned int threads;
	const struct prescan *prescan; /* for the trace record being sent, or NULL */
};

/* Scans until @tokens is full. Returns false if the bytes offer no place to begin. */
bool prescan_run(struct prescan *prescan, const uint8_t *bytes, size_t size, uint64_t offset,
		 uint32_t signature, struct token *tokens, size_t capacity);

#endif /* PACKET_PRESCAN_H */
