// SPDX-License-Identifier: MIT
#include "packet/carry_buffer.h"

#include <string.h>

static void hold(struct carry_buffer *carry_buffer, const uint8_t *bytes, size_t size)
{
	memmove(carry_buffer->held, bytes, size);
	carry_buffer->size = size;
}

size_t carry_buffer_feed(struct carry_buffer *carry_buffer, const uint8_t *bytes, size_t size,
			 uint64_t offset, piece_reader *read, void *reader)
{
	struct piece piece = { .bytes = bytes, .size = size, .offset = offset };
	size_t held = carry_buffer->size;

	if (!size)
		return 0;

	if (held) {
		size_t borrowed = size < CARRY_BUFFER_LOOKAHEAD ? size : CARRY_BUFFER_LOOKAHEAD;
		struct piece joined = {
			.bytes = carry_buffer->held,
			.size = held + borrowed,
			.offset = offset - held,
		};
		bool starved;

		memcpy(carry_buffer->held + held, bytes, borrowed);
		starved = read(reader, &joined);
		if (joined.done < held) {
			size_t taken = starved ? borrowed : 0;

			hold(carry_buffer, carry_buffer->held + joined.done,
			     held + taken - joined.done);
			return taken;
		}
		carry_buffer->size = 0;
		piece.done = joined.done - held;
		if (!starved)
			return piece.done;
	}

	if (!read(reader, &piece))
		return piece.done;
	hold(carry_buffer, bytes + piece.done, size - piece.done);
	return size;
}

size_t carry_buffer_finish(struct carry_buffer *carry_buffer, uint64_t offset, piece_reader *read,
			   void *reader)
{
	struct piece piece = {
		.bytes = carry_buffer->held,
		.size = carry_buffer->size,
		.offset = offset - carry_buffer->size,
		.last = true,
	};

	read(reader, &piece);
	carry_buffer->size = 0;
	return piece.size - piece.done;
}
