/* SPDX-License-Identifier: MIT */
/* Joins the pieces of a stream, so that a reader only ever sees whole packets in one buffer. */
#ifndef PACKET_CARRY_BUFFER_H
#define PACKET_CARRY_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "packet/frame.h"

/* The most that a reader needs to see at once: a PSB cut by another, and what follows that. */
#define CARRY_BUFFER_LOOKAHEAD (2 * PSB_BYTES + 2)

struct piece {
	const uint8_t *bytes;
	size_t size;
	uint64_t offset; /* of .bytes in the stream */
	bool last;	 /* no bytes follow */
	size_t done;	 /* the reader advances this */
};

/*
 * Returns true if it read every whole packet in @piece, and false if it stopped early, as on an
 * error or with its output full.
 */
typedef bool piece_reader(void *reader, struct piece *piece);

struct carry_buffer {
	uint8_t held[2 * CARRY_BUFFER_LOOKAHEAD];
	uint8_t size;
};

/*
 * Calls @read on the bytes carried over from the last call and then on @bytes, which lie at @offset
 * in the stream. An incomplete packet at the end is carried over to the next call. Returns the
 * bytes consumed, which is all of them unless the reader stopped early.
 */
size_t carry_buffer_feed(struct carry_buffer *carry_buffer, const uint8_t *bytes, size_t size,
			 uint64_t offset, piece_reader *read, void *reader);

/*
 * Calls @read on the carried bytes, as the end of a stream that stops at @offset. Returns how many
 * it left unread; those are dropped.
 */
size_t carry_buffer_finish(struct carry_buffer *carry_buffer, uint64_t offset, piece_reader *read,
			   void *reader);

#endif /* PACKET_CARRY_BUFFER_H */
