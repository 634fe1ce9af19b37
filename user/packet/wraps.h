/* SPDX-License-Identifier: MIT */
/*
 * Packs trace bytes for keeping in memory. Without branches, a running CPU writes some 1.5 MB/s of
 * wrap CYCs, and little else. A run of those becomes a count, and unpacks to the very same bytes.
 *
 * zstd would find the same runs, but is too slow for the thread that drains every CPU's ring.
 */
#ifndef PACKET_WRAPS_H
#define PACKET_WRAPS_H

#include <stddef.h>
#include <stdint.h>

/* The most that can be packed at once, and the most by which packing makes it grow. */
#define WRAPS_MAX_BYTES (30u << 10)
#define WRAPS_OVERHEAD	4

struct wraps_buffer {
	uint8_t bytes[WRAPS_MAX_BYTES + 32]; /* unpacking writes in whole words */
};

/* Returns the packed size. */
size_t wraps_pack(uint8_t *to, const uint8_t *bytes, size_t size);

/* Returns the bytes, which lie in @buffer or within @packed, and sets *@size to their number. */
const uint8_t *wraps_unpack(struct wraps_buffer *buffer, const uint8_t *packed, uint32_t *size);

#endif /* PACKET_WRAPS_H */
