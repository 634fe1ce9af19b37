/* SPDX-License-Identifier: MIT */
/* Turns single packets into tokens and sums. The scalar and the vector engine share this. */
#ifndef PACKET_TOKENS_H
#define PACKET_TOKENS_H

#include "packet/payload.h"
#include "packet/scan.h"

/*
 * The sums and the output. They are apart from struct scanner so that an engine can keep a copy in
 * registers.
 */
struct scan {
	struct scan_sums sums;
	struct token *next;
	struct token *end;
};

static ALWAYS_INLINE void take_sums(struct scan_sums *sums, struct token *token)
{
	token->cycles = sums->cycles;
	token->mtc_cycles = sums->mtcs ? sums->mtc_cycles : 0;
	token->mtcs = sums->mtcs;
	sums->cycles = 0;
	sums->mtcs = 0;
}

static ALWAYS_INLINE struct token *put_token(struct scan *scan, enum token_kind kind,
					     uint64_t offset, uint64_t value)
{
	struct token *token = scan->next++;

	take_sums(&scan->sums, token);
	token->offset = offset;
	token->value = value;
	token->kind = kind;
	token->detail = 0;
	return token;
}

static ALWAYS_INLINE void add_cyc(struct scan_sums *sums, uint64_t payload)
{
	sums->cycles += payload;
	sums->last_cyc = payload;
}

/*
 * Adds the token of a PSB, TSC, TMA or OVF. MTC periods cannot be counted across those, so the next
 * MTC becomes a token too.
 */
static ALWAYS_INLINE void put_time_token(struct scan *scan, enum token_kind kind, uint64_t offset,
					 uint64_t value)
{
	put_token(scan, kind, offset, value);
	scan->sums.next_mtc_is_token = true;
}

static ALWAYS_INLINE void scan_mtc(struct scan *scan, uint8_t payload, uint64_t offset)
{
	struct scan_sums *sums = &scan->sums;

	if (sums->next_mtc_is_token) {
		put_token(scan, TOKEN_MTC, offset, payload);
		sums->next_mtc_is_token = false;
	} else {
		sums->mtcs += (uint8_t)(payload - sums->last_mtc);
		sums->mtc_cycles = sums->cycles;
	}
	sums->last_mtc = payload;
}

/* Takes a whole packet, or junk. Needs room for one token. */
static ALWAYS_INLINE void scan_packet(struct scan *scan, struct frame frame, const uint8_t *packet,
				      uint64_t offset)
{
	uint64_t value;

	switch (frame.kind) {
	case PTWHO_PACKET_CYC:
		add_cyc(&scan->sums, payload_cyc(packet, frame.size));
		break;
	case PTWHO_PACKET_MTC:
		scan_mtc(scan, packet[1], offset);
		break;
	case PTWHO_PACKET_PSB:
		put_time_token(scan, TOKEN_PSB, offset, 0);
		break;
	case PTWHO_PACKET_TSC:
		put_time_token(scan, TOKEN_TSC, offset, payload_tsc(packet));
		break;
	case PTWHO_PACKET_TMA:
		value = payload_tma_ctc(packet) | (uint64_t)payload_tma_fast_counter(packet) << 16;
		put_time_token(scan, TOKEN_TMA, offset, value);
		scan->next[-1].detail = payload_tma_is_corrupt(packet);
		break;
	case PTWHO_PACKET_OVF:
		put_time_token(scan, TOKEN_OVF, offset,
			       scan->sums.cycles ? scan->sums.last_cyc : 0);
		break;
	case PTWHO_PACKET_PSBEND:
		put_token(scan, TOKEN_PSBEND, offset, 0);
		break;
	case PTWHO_PACKET_PIP:
		put_token(scan, TOKEN_PIP, offset, payload_pip(packet));
		break;
	case PTWHO_PACKET_VMCS:
		value = payload_vmcs(packet);
		put_token(scan, TOKEN_VMCS, offset, value == PTWHO_VMCS_NONE ? 0 : value);
		break;
	case PTWHO_PACKET_CBR:
		put_token(scan, TOKEN_CBR, offset, packet[2]);
		break;
	case PTWHO_PACKET_STOP:
		put_token(scan, TOKEN_STOP, offset, 0);
		break;
	case PTWHO_PACKET_PTW:
		value = payload_word(packet + 2, frame.size - 2);
		put_token(scan, TOKEN_PTW, offset, value)->detail = frame.size - 2;
		break;
	case PTWHO_PACKET_EXSTOP:
		put_token(scan, TOKEN_EXSTOP, offset, 0);
		break;
	case PTWHO_PACKET_MWAIT:
		put_token(scan, TOKEN_MWAIT, offset, load_le64(packet + 2));
		break;
	case PTWHO_PACKET_PWRE:
		put_token(scan, TOKEN_PWRE, offset, load_le16(packet + 2));
		break;
	case PTWHO_PACKET_PWRX:
		put_token(scan, TOKEN_PWRX, offset, load_le40(packet + 2));
		break;
	default:
		break;
	}
}

/*
 * The vector engine. It starts on a packet boundary with at least LANES_MIN_BYTES left, and leaves
 * BBP..BEP blocks, damage and the end of the piece to the scalar engine.
 */
void scan_vector(struct scan *scan, struct framing *framing, struct piece *piece);

#endif /* PACKET_TOKENS_H */
