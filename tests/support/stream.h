/* SPDX-License-Identifier: MIT */
/* Streams for the tests of the packet layer: random ones with their meaning, and recorded ones. */
#ifndef SUPPORT_STREAM_H
#define SUPPORT_STREAM_H

#include <ptwho/packet.h>

#include "support/dice.h"
#include "support/encoder.h"

/* CPUID.1:EAX of a CPU with each erratum. */
#define SIGNATURE_SKD007 0x506e3
#define SIGNATURE_SKZ84	 0x50654

#define KIND(kind) (1ull << PTWHO_PACKET_##kind)
#define EVERY_KIND ((1ull << PTWHO_PACKET_KINDS) - 1)

/* Each sends the vector code down another path. */
enum stream_mix {
	MIX_EVEN,
	MIX_BRANCHES,
	MIX_TNT,
	MIX_MTC,
	MIX_CYC,
	MIX_CONTEXT,
	STREAM_MIXES
};

/* A packet as a handler should see it, less its bytes. */
struct known_packet {
	struct ptwho_packet_context context;
	struct ptwho_packet packet;
};

struct packet_list {
	struct known_packet *packets;
	size_t count;
	size_t capacity;
};

void packet_list_add(struct packet_list *list, const struct ptwho_packet_context *context,
		     const struct ptwho_packet *packet);

/* Starts out as all zeros, but for the settings. */
struct stream {
	enum stream_mix mix;
	uint64_t without;   /* kinds to leave out */
	bool reserved_bits; /* set them at random */

	struct encoder out;
	struct packet_list known;
};

/* Fills an empty stream with @size bytes or a few more of valid packets, from a PSB on. */
void stream_generate(struct stream *stream, struct dice *dice, size_t size);

/* Overwrites, cuts out and plants bytes, so that .known no longer holds. */
void stream_damage(struct stream *stream, struct dice *dice);

/* Fills an empty stream with bytes that are mostly opcodes, and many PSBs. */
void stream_noise(struct stream *stream, struct dice *dice, size_t size);

/* Names of the recordings from real hardware, ending with NULL. */
extern const char *const stream_recordings[];

/* Returns false if the recording is not on this machine. */
bool stream_load(struct stream *stream, const char *name);

void stream_discard(struct stream *stream);

/* Returns an exact copy on the heap, so that a sanitizer sees a read past a piece's end. */
uint8_t *stream_piece(const uint8_t *bytes, size_t size);

/* The size of the next piece, when @left bytes remain and pieces are at most @most. */
size_t stream_piece_size(struct dice *dice, size_t left, size_t most);

#endif /* SUPPORT_STREAM_H */
