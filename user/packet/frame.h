/* SPDX-License-Identifier: MIT */
/*
 * Framing: which packet starts at a byte, and how long it is (SDM vol. 3C, "Packet Definitions").
 * This is the one definition of a valid packet. The vector code only predicts what it would say.
 */
#ifndef PACKET_FRAME_H
#define PACKET_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <ptwho/packet.h>
#include "packet/payload.h"
#include "util/util.h"

#define OPCODE_EXTENDED 0x02
#define OPCODE_TSC	0x19
#define OPCODE_MTC	0x59
#define OPCODE_MODE	0x99
#define EXTENDED_OVF	0xf3

/* Both bytes, as a little-endian number. */
#define PIP_OPCODE 0x4302
#define OVF_OPCODE 0xf302

#define PIP_BYTES     8
#define PSB_BYTES     16
#define CYC_MAX_BYTES 10

/*
 * The cycle counter sends a CYC each time that it wraps (SDM 36.3.6.1). It has 12 bits from Skylake
 * to Comet Lake, so these "wrap" packets are most of a trace without branches.
 */
#define CYC_WRAP	0xfeff /* both bytes, as a little-endian number */
#define CYC_WRAP_BYTES	2
#define CYC_WRAP_CYCLES 4095

/* In a CYC's first four bytes, the bits that say that another byte follows. */
#define CYC_MORE_BITS 0x01010104u

#define ERRATUM_SKD007 (1u << 0) /* OVF may replace the rest of a CYC */
#define ERRATUM_SKZ84  (1u << 1) /* a guest's TMA is corrupt, and a stray byte follows it */

/* What framing finds, besides the kinds of packet. */
enum {
	FRAME_JUNK = PTWHO_PACKET_KINDS, /* bytes that an erratum left; packets go on after them */
	FRAME_BAD_OPCODE,
	FRAME_BAD_PAYLOAD,
	FRAME_SHORT, /* more bytes are needed to tell */
};

struct frame {
	uint8_t kind;
	uint8_t size;
};

/* All the state that framing depends on. */
struct framing {
	uint8_t errata;
	uint8_t item_bytes; /* of a BIP's payload in the open block, or 0 outside one */
};

/* Indexed by a packet's first byte. A size of 0 means that later bytes decide. */
extern const struct frame frame_by_opcode[256] __attribute__((visibility("hidden")));

/* The errata that affect framing on the CPU whose CPUID.1:EAX is @signature. */
uint8_t frame_errata(uint32_t signature);

/* Whether @byte is one of the two that a PSB repeats. */
static ALWAYS_INLINE bool is_psb_byte(uint8_t byte)
{
	return (byte & 0x7f) == OPCODE_EXTENDED;
}

/* Whether a packet's last byte and the one after it could both be part of a PSB. */
static ALWAYS_INLINE bool may_be_cut(const uint8_t *packet, size_t size)
{
	return unlikely((load_le16(packet + size - 1) & 0x7f7f) == 0x0202);
}

/*
 * If the output stopped in the middle of a packet, the next PSB follows at once and would be read
 * as that packet's payload. So a packet in which a PSB starts is FRAME_BAD_PAYLOAD.
 *
 * The fast paths step over packets without checking for that, but they always stop inside such a
 * PSB, and call this function to find out. It returns how many of the @behind bytes before @bytes
 * are part of a PSB, or 0.
 */
size_t frame_psb_overlap(const uint8_t *bytes, size_t behind, size_t size);

struct frame frame_slowly(struct framing *framing, const uint8_t *bytes, size_t size, bool last);

/*
 * Returns the kind and size of the packet at @bytes. If the packet is complete, also updates
 * whether a BBP..BEP block is open. @size is at least 1; @last says that no bytes follow these.
 */
static ALWAYS_INLINE struct frame frame_next(struct framing *framing, const uint8_t *bytes,
					     size_t size, bool last)
{
	struct frame frame = frame_by_opcode[bytes[0]];

	if (likely(frame.size && frame.size <= size && !framing->item_bytes &&
		   !is_psb_byte(bytes[frame.size - 1])))
		return frame;
	return frame_slowly(framing, bytes, size, last);
}

/*
 * Returns the size of the CYC whose first four bytes are @head, without branching on the size.
 * Returns 0 for a longer CYC, and for one that an OVF may have cut short (erratum SKD007).
 */
static ALWAYS_INLINE size_t short_cyc_size(uint32_t head)
{
	uint32_t ends = ~head & CYC_MORE_BITS;

	if (!ends || (uint16_t)(head >> 8) == OVF_OPCODE)
		return 0;
	return __builtin_ctz(ends) / 8 + 1;
}

/*
 * Looks for a PSB to synchronise on, and returns whether there is one. *@ret_skip is the number of
 * bytes before it or, if there is none, the number that can be dropped because no PSB starts there.
 */
bool frame_find_psb(const uint8_t *bytes, size_t size, bool last, size_t *ret_skip);

#endif /* PACKET_FRAME_H */
