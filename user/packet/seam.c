// SPDX-License-Identifier: MIT
#include "packet/seam.h"

#include <string.h>

static void hold(struct seam *seam, const uint8_t *bytes, size_t size)
{
	memmove(seam->held, bytes, size);
	seam->size = size;
}

size_t seam_feed(struct seam *seam, const uint8_t *bytes, size_t size, uint64_t offset,
		 piece_reader *read, void *reader)
{
	struct piece piece = { .bytes = bytes, .size = size, .offset = offset };
	size_t held = seam->size;

	if (!size)
		return 0;

	if (held) {
		size_t borrowed = size < SEAM_LOOKAHEAD ? size : SEAM_LOOKAHEAD;
		struct piece joined = {
			.bytes = seam->held,
			.size = held + borrowed,
			.offset = offset - held,
		};
		bool starved;

		memcpy(seam->held + held, bytes, borrowed);
		starved = read(reader, &joined);
		if (joined.done < held) {
			size_t taken = starved ? borrowed : 0;

			hold(seam, seam->held + joined.done, held + taken - joined.done);
			return taken;
		}
		seam->size = 0;
		piece.done = joined.done - held;
		if (!starved)
			return piece.done;
	}

	if (!read(reader, &piece))
		return piece.done;
	hold(seam, bytes + piece.done, size - piece.done);
	return size;
}

size_t seam_finish(struct seam *seam, uint64_t offset, piece_reader *read, void *reader)
{
	struct piece piece = {
		.bytes = seam->held,
		.size = seam->size,
		.offset = offset - seam->size,
		.last = true,
	};

	read(reader, &piece);
	seam->size = 0;
	return piece.size - piece.done;
}
