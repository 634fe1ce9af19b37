// SPDX-License-Identifier: MIT
#include "packet/prescan.h"

/* How far into a record its opening PSB may lie: PADs can come before the PSB of a tick. */
#define OPENING_BYTES 64

static bool opens_with_psb(const uint8_t *bytes, size_t size)
{
	size_t skip;

	return frame_find_psb(bytes, min_u64(size, OPENING_BYTES), false, &skip);
}

bool prescan_run(struct prescan *prescan, const uint8_t *bytes, size_t size, uint64_t offset,
		 uint32_t signature, struct token *tokens, size_t capacity)
{
	size_t from = opens_with_psb(bytes, size) ? 0 : scan_find_split(bytes, size, signature);

	*prescan = (struct prescan){ bytes, offset, signature, from, from, tokens };
	scanner_init(&prescan->scanner, SCAN_BEST, signature);
	scanner_restart(&prescan->scanner, offset + from);

	while (prescan->to < size && capacity - prescan->count >= SCAN_MIN_TOKENS) {
		size_t used;

		prescan->count +=
			scanner_feed(&prescan->scanner, bytes + prescan->to, size - prescan->to,
				     tokens + prescan->count, capacity - prescan->count, &used);
		prescan->to += used;
	}
	return prescan->count;
}
