// SPDX-License-Identifier: MIT
#include "packet/frame.h"

#include <string.h>

#include "packet/payload.h"

/* clang-format off */
#define FRAME(kind, size) { PTWHO_PACKET_##kind, size }
#define TNT	FRAME(TNT8, 1)
#define CYC	FRAME(CYC, 1)
#define CYCS	FRAME(CYC, 0)
#define BAD	{ FRAME_BAD_OPCODE, 0 }
#define IP(kind, size) { (size) ? PTWHO_PACKET_##kind : FRAME_BAD_PAYLOAD, size }

/* The 32 opcodes that share an IPBytes field. Only those at 00, 02 and 19 differ between rows. */
#define ROW(ip_size, at_00, at_02, at_19)						\
	at_00, IP(TIP_PGD, ip_size), at_02, CYC, TNT, BAD,              TNT, CYCS,	\
	TNT,   BAD,                  TNT,   CYC, TNT, IP(TIP, ip_size), TNT, CYCS,	\
	TNT,   IP(TIP_PGE, ip_size), TNT,   CYC, TNT, BAD,              TNT, CYCS,	\
	TNT,   at_19,                TNT,   CYC, TNT, IP(FUP, ip_size), TNT, CYCS

const struct frame frame_by_opcode[256] = {
	ROW(1, FRAME(PAD, 1), BAD, FRAME(TSC, 8)),
	ROW(3, TNT, TNT, BAD),
	ROW(5, TNT, TNT, FRAME(MTC, 2)),
	ROW(7, TNT, TNT, BAD),
	ROW(7, TNT, TNT, FRAME(MODE, 0)),
	ROW(0, TNT, TNT, BAD),
	ROW(9, TNT, TNT, FRAME(TRIG, 0)),
	ROW(0, TNT, TNT, BAD),
};

/* Indexed by the byte after OPCODE_EXTENDED. A size of 0 means that there is no such packet. */
static const struct frame frame_by_extension[256] = {
	[0x03] = FRAME(CBR, 4),
	[0x12] = FRAME(PTW, 6),
	[0x13] = FRAME(CFE, 4),
	[0x22] = FRAME(PWRE, 4),
	[0x23] = FRAME(PSBEND, 2),
	[0x32] = FRAME(PTW, 10),
	[0x33] = FRAME(BEP, 2),
	[0x43] = FRAME(PIP, 8),
	[0x53] = FRAME(EVD, 11),
	[0x62] = FRAME(EXSTOP, 2),
	[0x63] = FRAME(BBP, 3),
	[0x73] = FRAME(TMA, 7),
	[0x82] = FRAME(PSB, PSB_BYTES),
	[0x83] = FRAME(STOP, 2),
	[0x92] = FRAME(PTW, 6),
	[0xa2] = FRAME(PWRX, 7),
	[0xa3] = FRAME(TNT64, 8),
	[0xb2] = FRAME(PTW, 10),
	[0xb3] = FRAME(BEP, 2),
	[0xc2] = FRAME(MWAIT, 10),
	[0xc3] = FRAME(MNT, 11),
	[0xc8] = FRAME(VMCS, 7),
	[0xe2] = FRAME(EXSTOP, 2),
	[0xf3] = FRAME(OVF, 2),
};

static const uint8_t psb_pattern[PSB_BYTES] = {
	0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,
	0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,
};
/* clang-format on */

#define KIND_BIT(kind) (1ull << PTWHO_PACKET_##kind)

/* What may stand between a BBP and its BEP. Any other packet ends the block. */
#define KINDS_IN_BLOCK                                                                       \
	(KIND_BIT(PAD) | KIND_BIT(TSC) | KIND_BIT(TMA) | KIND_BIT(MTC) | KIND_BIT(CYC) |     \
	 KIND_BIT(CBR) | KIND_BIT(FUP) | KIND_BIT(MNT) | KIND_BIT(EXSTOP) | KIND_BIT(PWRE) | \
	 KIND_BIT(PWRX) | KIND_BIT(BIP) | 1ull << FRAME_JUNK)

uint8_t frame_errata(uint32_t signature)
{
	unsigned int family = signature >> 8 & 0xf;
	unsigned int model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);

	if (family == 0xf)
		family += signature >> 20 & 0xff;

	switch (family << 8 | model) {
	case 0x064e: /* Skylake */
	case 0x065e:
	case 0x068e: /* Kaby Lake, Coffee Lake */
	case 0x069e:
	case 0x06a5: /* Comet Lake */
	case 0x06a6:
		return ERRATUM_SKD007;
	case 0x0655: /* Xeons: Skylake, Cascade Lake */
	case 0x066a: /* Ice Lake */
	case 0x066c:
	case 0x068f: /* Sapphire Rapids */
	case 0x06cf: /* Emerald Rapids */
	case 0x06ad: /* Granite Rapids */
	case 0x06ae:
	case 0x1301: /* Diamond Rapids */
		return ERRATUM_SKZ84;
	default:
		return 0;
	}
}

static struct frame framed(unsigned int kind, size_t size)
{
	return (struct frame){ .kind = kind, .size = size };
}

static struct frame frame_long_cyc(uint8_t errata, const uint8_t *bytes, size_t size, bool last)
{
	size_t end = 1;

	while (end < size && end < CYC_MAX_BYTES - 1 && bytes[end] & 1)
		end++;
	if (end == size)
		return framed(FRAME_SHORT, 0);
	/* The tenth byte has room for three bits of a 64-bit count. */
	if (end == CYC_MAX_BYTES - 1 && bytes[end] & 0xf1)
		return framed(FRAME_BAD_PAYLOAD, 0);

	/*
	 * SKD007: an OVF (02 F3) may replace a CYC's second byte. Otherwise the F3 would be a
	 * second CYC in a row, which is sent only when the cycle counter wraps.
	 */
	if (errata & ERRATUM_SKD007 && bytes[1] == OPCODE_EXTENDED) {
		if (size == 2 && !last)
			return framed(FRAME_SHORT, 0);
		if (size > 2 && bytes[2] == EXTENDED_OVF)
			return framed(FRAME_JUNK, 1);
	}
	return framed(PTWHO_PACKET_CYC, end + 1);
}

static struct frame frame_extended(uint8_t errata, const uint8_t *bytes, size_t size)
{
	struct frame frame = frame_by_extension[bytes[1]];

	if (!frame.size)
		return framed(FRAME_BAD_OPCODE, 0);
	if (frame.size > size)
		return framed(FRAME_SHORT, 0);

	switch (frame.kind) {
	case PTWHO_PACKET_PSB:
		if (memcmp(bytes, psb_pattern, PSB_BYTES) != 0)
			return framed(FRAME_BAD_PAYLOAD, 0);
		break;
	case PTWHO_PACKET_TNT64:
		if (!(load_le64(bytes) >> 16)) /* no stop bit */
			return framed(FRAME_BAD_PAYLOAD, 0);
		break;
	case PTWHO_PACKET_MNT:
		if (bytes[2] != 0x88)
			return framed(FRAME_BAD_OPCODE, 0);
		break;
	case PTWHO_PACKET_TMA:
		if (errata & ERRATUM_SKZ84 && payload_tma_is_corrupt(bytes))
			return framed(FRAME_JUNK, frame.size + 1);
		break;
	default:
		break;
	}
	return frame;
}

static struct frame frame_whole(struct framing framing, const uint8_t *bytes, size_t size,
				bool last)
{
	struct frame frame = frame_by_opcode[bytes[0]];

	if (framing.item_bytes && (bytes[0] & 7) == 4)
		return framed(PTWHO_PACKET_BIP, 1 + framing.item_bytes);
	if (frame.size || (frame.kind > FRAME_JUNK && bytes[0] != OPCODE_EXTENDED))
		return frame;
	if (size < 2)
		return framed(FRAME_SHORT, 0);

	switch (frame.kind) {
	case PTWHO_PACKET_CYC:
		return frame_long_cyc(framing.errata, bytes, size, last);
	case PTWHO_PACKET_MODE:
		/* Only MODE.Exec and MODE.TSX exist, and neither may set both of its low bits. */
		if (bytes[1] >> 5 > 1 || (bytes[1] & 3) == 3)
			return framed(FRAME_BAD_PAYLOAD, 0);
		return framed(PTWHO_PACKET_MODE, 2);
	case PTWHO_PACKET_TRIG:
		return framed(PTWHO_PACKET_TRIG, bytes[1] & 0x40 ? 5 : 3);
	default:
		return frame_extended(framing.errata, bytes, size);
	}
}

enum answer {
	NO,
	YES,
	NEEDS_MORE_BYTES,
};

/*
 * Whether a PSB starts exactly at @bytes. If the packet before a PSB ends in 02 82, the pattern is
 * longer than 16 bytes, and the PSB is its last 16.
 */
static enum answer starts_psb(const uint8_t *bytes, size_t size, bool last)
{
	size_t after = size > PSB_BYTES ? min_u64(size - PSB_BYTES, 2) : 0;

	if (memcmp(bytes, psb_pattern, min_u64(size, PSB_BYTES)) != 0)
		return NO;
	if (size < PSB_BYTES)
		return last ? NO : NEEDS_MORE_BYTES;
	if (memcmp(bytes + PSB_BYTES, psb_pattern, after) != 0)
		return YES;
	if (after == 2)
		return NO;
	return last ? YES : NEEDS_MORE_BYTES;
}

static enum answer is_cut_by_psb(const uint8_t *packet, size_t packet_size, size_t size, bool last)
{
	if (size > packet_size && (packet[packet_size - 1] ^ packet[packet_size]) != 0x80)
		return NO;
	for (size_t at = packet_size - 1; at > 0 && is_psb_byte(packet[at]); at--) {
		enum answer answer = starts_psb(packet + at, size - at, last);

		if (answer != NO)
			return answer;
	}
	return NO;
}

size_t frame_psb_overlap(const uint8_t *bytes, size_t behind, size_t size)
{
	for (size_t back = 1; back <= behind && back < PSB_BYTES && is_psb_byte(*(bytes - back));
	     back++) {
		if (starts_psb(bytes - back, size + back, false) != NO)
			return back;
	}
	return 0;
}

struct frame frame_slowly(struct framing *framing, const uint8_t *bytes, size_t size, bool last)
{
	struct frame frame = frame_whole(*framing, bytes, size, last);

	if (frame.kind == FRAME_SHORT || frame.size > size)
		return framed(FRAME_SHORT, 0);

	if (frame.size && is_psb_byte(bytes[frame.size - 1])) {
		enum answer cut = is_cut_by_psb(bytes, frame.size, size, last);

		if (cut != NO)
			frame = framed(cut == YES ? FRAME_BAD_PAYLOAD : FRAME_SHORT, 0);
		if (cut == NEEDS_MORE_BYTES)
			return frame;
	}

	if (frame.kind == PTWHO_PACKET_BBP)
		framing->item_bytes = bytes[2] & 0x80 ? 4 : 8;
	else if (!(KINDS_IN_BLOCK >> frame.kind & 1))
		framing->item_bytes = 0;
	return frame;
}

bool frame_find_psb(const uint8_t *bytes, size_t size, bool last, size_t *ret_skip)
{
	const uint8_t *psb = memmem(bytes, size, psb_pattern, PSB_BYTES);
	size_t end;

	if (!psb) {
		*ret_skip = last ? size : size - (size < PSB_BYTES ? size : PSB_BYTES - 1);
		return false;
	}

	/* The packet before a PSB may end in 02 82, so the PSB is the pattern's last 16 bytes. */
	end = psb - bytes + PSB_BYTES;
	while (size - end >= 2 && memcmp(bytes + end, psb_pattern, 2) == 0)
		end += 2;
	*ret_skip = end - PSB_BYTES;
	return last || size - end >= 2 || (size > end && bytes[end] != OPCODE_EXTENDED);
}
