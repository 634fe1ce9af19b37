/* SPDX-License-Identifier: MIT */
/*
 * Finds packet boundaries with AVX2, outside BBP..BEP blocks. A "lane" is one 16-byte half of a
 * vector.
 *
 * It skips the "plain" packets, whose first one or two bytes give their length and show them to be
 * valid: PAD, TNT8, TIP, TIP.PGE, TIP.PGD, FUP, MTC, and CYCs of up to two bytes. Any other packet
 * is a "stop", which the caller must check with frame_next().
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

/* This many bytes must be readable after those being framed. No packet or load reaches further. */
#define LANES_MARGIN 64

/* The prefetch distance. The hardware prefetcher is not enough: it stops at each page's end. */
#define LANES_PREFETCH_BYTES 2048

/* A batch is a multiple of BATCH_MIN_BYTES, and small enough to stay in the L1 cache. */
#define BATCH_MIN_BYTES 64
#define BATCH_MAX_BYTES 2048

/* The least input that lanes_skim() and batch_frame() take. */
#define LANES_MIN_BYTES (BATCH_MIN_BYTES + LANES_MARGIN)

/* Flags by which a caller asks to stop at these plain packets too. */
#define STOP_AT_PAD (1u << 0)
#define STOP_AT_CYC (1u << 1)
#define STOP_AT_IP  (1u << 2)
#define STOP_AT_MTC (1u << 3)

/*
 * The packet boundaries in one stretch of trace. The size of each stop is a guess: if it proves
 * wrong, the rest of the batch after that stop is invalid.
 */
struct batch {
	const uint8_t *bytes;
	size_t end; /* where the packet after the batch starts */
	size_t stop_count;
	bool has_cyc;
	uint16_t stops[BATCH_MAX_BYTES + 4];
	_Alignas(32) uint8_t sizes[BATCH_MAX_BYTES];
	/* For each byte: the opcode if a skipped packet starts there, else OPCODE_EXTENDED. */
	_Alignas(32) uint8_t passed[BATCH_MAX_BYTES + LANES_MARGIN];
};

bool lanes_available(void);

/*
 * Skips PAD, TNT8 and IP packets, at twice the speed of a batch. Returns the offset of the first
 * packet of another kind, or of a packet near the end of @bytes.
 */
size_t lanes_skim(const uint8_t *bytes, size_t size);

/* Fills @batch from the start of @bytes. It covers about @reach bytes at most. */
void batch_frame(struct batch *batch, const uint8_t *bytes, size_t size, size_t reach,
		 unsigned int stop_at, uint8_t errata);

/*
 * The @reach for the next batch, when @used bytes of the last one were valid. It grows gradually,
 * so that a wrong guess wastes little work.
 */
static inline size_t batch_next_reach(size_t used)
{
	return 2 * used + BATCH_MIN_BYTES;
}

/* Sums the payloads of the skipped CYCs that start in [@from, @to). */
uint64_t batch_cycles(const struct batch *batch, size_t from, size_t to);

/* Adds to @counts, by kind, the skipped packets that start before @to. */
void batch_count(const struct batch *batch, size_t to, uint64_t *counts);

#endif /* PACKET_LANES_H */
