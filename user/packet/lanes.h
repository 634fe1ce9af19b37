/* SPDX-License-Identifier: MIT */
/*
 * Framing with AVX2, outside blocks. It steps over the plain packets, whose first byte or two give
 * their length and make them valid: PAD, TNT8, the four with an IP, MTC, and CYCs of up to two
 * bytes. Any other is a stop, which the caller must put to frame_next().
 */
#ifndef PACKET_LANES_H
#define PACKET_LANES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __x86_64__
#define HAVE_LANES 1
#else
#define HAVE_LANES 0
#endif

/* For functions that run only where lanes_available(). */
#define LANES_CODE __attribute__((target("avx2,bmi,bmi2,popcnt")))

/* No packet that starts in the bytes framed reaches this far past them, and no load does. */
#define LANES_MARGIN 64

/* How far ahead to ask for bytes, since the hardware's prefetcher stops at each page's end. */
#define LANES_PREFETCH_BYTES 2048

/* A batch is a multiple of the least, and small enough to stay in the first-level cache. */
#define BATCH_MIN_BYTES 64
#define BATCH_MAX_BYTES 2048

/* The least input that lanes_skim() and batch_frame() take. */
#define LANES_MIN_BYTES (BATCH_MIN_BYTES + LANES_MARGIN)

/* Plain packets that a caller can have as stops. */
#define STOP_AT_PAD (1u << 0)
#define STOP_AT_CYC (1u << 1)
#define STOP_AT_IP  (1u << 2)
#define STOP_AT_MTC (1u << 3)

/* A stop's size is a guess. Where it proves wrong, so is all of the batch after that stop. */
struct batch {
	const uint8_t *bytes;
	size_t end; /* where the packet after the batch starts */
	size_t stop_count;
	bool has_cyc;
	uint16_t stops[BATCH_MAX_BYTES + 4];
	_Alignas(32) uint8_t sizes[BATCH_MAX_BYTES];
	/* The opcode where a packet that is no stop starts, and OPCODE_EXTENDED elsewhere. */
	_Alignas(32) uint8_t passed[BATCH_MAX_BYTES + LANES_MARGIN];
};

bool lanes_available(void);

/*
 * Steps over PAD, TNT8 and IP packets, at twice the speed of a batch. Returns where another kind
 * of packet starts, or where one starts near the end.
 */
size_t lanes_skim(const uint8_t *bytes, size_t size);

/* Frames as much of @bytes as suits a batch, but about @reach at most. */
void batch_frame(struct batch *batch, const uint8_t *bytes, size_t size, size_t reach,
		 unsigned int stop_at, uint8_t errata);

/* The reach after a batch of which @used bytes held: wrong guesses must not waste much work. */
static inline size_t batch_next_reach(size_t used)
{
	return 2 * used + BATCH_MIN_BYTES;
}

/* Sums the CYCs that start in [@from, @to) and are no stops. */
uint64_t batch_cycles(const struct batch *batch, size_t from, size_t to);

/* Adds to @counts, by kind, the packets that start before @to and are no stops. */
void batch_count(const struct batch *batch, size_t to, uint64_t *counts);

#endif /* PACKET_LANES_H */
