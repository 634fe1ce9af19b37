// SPDX-License-Identifier: MIT
/* The packet decoder's main loop: frames each packet, reads its payload and calls the handler. */
#include "packet/decoder.h"

#include <errno.h>

#include "packet/lanes.h"
#include "packet/payload.h"
#include "util/util.h"

#define DENSE_BYTES_PER_STOP 8

bool decode_fail(struct decode *decode, int error, int handler_error)
{
	decode->error = error;
	decode->status.handler_error = handler_error;
	decode->status.offset = decode->context.offset;
	return false;
}

void decode_lose_sync(struct decode *decode)
{
	decode->synced = false;
	decode->framing.item_bytes = 0;
	decode->context.block_open = false;
	decode->context.exec_mode = PTWHO_EXEC_UNKNOWN;
}

/* The highest set bit of a TNT payload is the stop bit. The branch results lie below it. */
#define TNT_COUNT(payload) (63 - __builtin_clzll((payload) | 1))
#define TNT(payload)                                                          \
	{                                                                     \
		(payload) & ~(1ull << TNT_COUNT(payload)), TNT_COUNT(payload) \
	}
#define TNT_4(from)  TNT(from), TNT((from) + 1), TNT((from) + 2), TNT((from) + 3)
#define TNT_16(from) TNT_4(from), TNT_4((from) + 4), TNT_4((from) + 8), TNT_4((from) + 12)
#define TNT_64(from) TNT_16(from), TNT_16((from) + 16), TNT_16((from) + 32), TNT_16((from) + 48)

/* Short TNT packets, indexed by bits 7:1 of their byte. A look-up costs less than a bit scan. */
static const struct ptwho_packet_tnt short_tnts[128] = { TNT_64(0), TNT_64(64) };

/* @after is the eight bytes after the opcode, of which any number may belong to the packet. */
static ALWAYS_INLINE void read_ip(struct ptwho_packet_ip *ip, uint64_t *last_ip, uint8_t opcode,
				  uint64_t after)
{
	static const uint64_t sent[8] = {
		[PTWHO_IP_UPDATE_16] = 0xffff,	       [PTWHO_IP_UPDATE_32] = 0xffffffff,
		[PTWHO_IP_SIGNED_48] = 0xffffffffffff, [PTWHO_IP_UPDATE_48] = 0xffffffffffff,
		[PTWHO_IP_FULL] = UINT64_MAX,
	};
	unsigned int form = opcode >> 5;
	uint64_t payload = after & sent[form];
	uint64_t high = form == PTWHO_IP_SIGNED_48 ? -(payload >> 47) : *last_ip;
	uint64_t address = (high & ~sent[form]) | payload;

	*last_ip = address;
	ip->address = form == PTWHO_IP_SUPPRESSED ? 0 : address;
	ip->payload = payload;
	ip->form = form;
}

static ALWAYS_INLINE void read_pip(struct ptwho_packet_pip *pip, const uint8_t *bytes)
{
	uint64_t payload = payload_pip(bytes);

	pip->cr3 = payload & ~1ull;
	pip->non_root = payload & 1;
}

static void read_mode(struct ptwho_packet_mode *mode, uint8_t *exec_mode, uint8_t payload)
{
	*mode = (struct ptwho_packet_mode){ .leaf = payload >> 5 };
	if (mode->leaf == PTWHO_MODE_TSX) {
		mode->in_transaction = payload & 1;
		mode->aborted = payload & 2;
		return;
	}
	*exec_mode = payload & 1 ? PTWHO_EXEC_64 : payload & 2 ? PTWHO_EXEC_32 : PTWHO_EXEC_16;
	mode->exec_mode = *exec_mode;
	mode->interrupts = payload & 4;
}

/* Fills in the payload from .bytes, .size and .kind, and applies the packet to the state. */
static void read_payload(struct decode *decode, struct ptwho_packet *packet)
{
	const uint8_t *bytes = packet->bytes;
	uint8_t after[8] = { 0 };

	switch (packet->kind) {
	case PTWHO_PACKET_TNT8:
		packet->tnt = short_tnts[bytes[0] >> 1];
		break;
	case PTWHO_PACKET_TNT64:
		packet->tnt = (struct ptwho_packet_tnt)TNT(load_le64(bytes) >> 16);
		break;
	case PTWHO_PACKET_TIP:
	case PTWHO_PACKET_TIP_PGE:
	case PTWHO_PACKET_TIP_PGD:
	case PTWHO_PACKET_FUP:
		memcpy(after, bytes + 1, packet->size - 1);
		read_ip(&packet->ip, &decode->last_ip, bytes[0], load_le64(after));
		break;
	case PTWHO_PACKET_MODE:
		read_mode(&packet->mode, &decode->context.exec_mode, bytes[1]);
		break;
	case PTWHO_PACKET_PIP:
		read_pip(&packet->pip, bytes);
		break;
	case PTWHO_PACKET_VMCS:
		packet->vmcs = payload_vmcs(bytes);
		break;
	case PTWHO_PACKET_TSC:
		packet->tsc = payload_tsc(bytes);
		break;
	case PTWHO_PACKET_TMA:
		packet->tma.ctc = payload_tma_ctc(bytes);
		packet->tma.fast_counter = payload_tma_fast_counter(bytes);
		break;
	case PTWHO_PACKET_MTC:
		packet->mtc = bytes[1];
		break;
	case PTWHO_PACKET_CYC:
		packet->cyc = payload_cyc(bytes, packet->size);
		break;
	case PTWHO_PACKET_CBR:
		packet->cbr = bytes[2];
		break;
	case PTWHO_PACKET_PSB:
		/*
		 * Only a PSB resets the last IP. An OVF does not, according to the SDM and to perf,
		 * though libipt resets it there too.
		 */
		decode->last_ip = 0;
		break;
	case PTWHO_PACKET_MNT:
		packet->mnt = load_le64(bytes + 3);
		break;
	case PTWHO_PACKET_PTW:
		packet->ptw.size = packet->size - 2;
		packet->ptw.payload = payload_word(bytes + 2, packet->ptw.size);
		packet->ptw.fup = bytes[1] & 0x80;
		break;
	case PTWHO_PACKET_EXSTOP:
	case PTWHO_PACKET_BEP:
		packet->fup = bytes[1] & 0x80;
		break;
	case PTWHO_PACKET_MWAIT:
		packet->mwait.hints = bytes[2];
		packet->mwait.extensions = bytes[6] & 3;
		break;
	case PTWHO_PACKET_PWRE:
		packet->pwre.state = bytes[3] >> 4;
		packet->pwre.sub_state = bytes[3] & 0xf;
		packet->pwre.hardware = bytes[2] & 0x80;
		break;
	case PTWHO_PACKET_PWRX:
		packet->pwrx.last_state = bytes[2] >> 4;
		packet->pwrx.deepest_state = bytes[2] & 0xf;
		packet->pwrx.interrupt = bytes[3] & 1;
		packet->pwrx.timer = bytes[3] & 2;
		packet->pwrx.store = bytes[3] & 4;
		packet->pwrx.hardware = bytes[3] & 8;
		break;
	case PTWHO_PACKET_EVD:
		packet->evd.type = bytes[2] & 0x3f;
		packet->evd.payload = load_le64(bytes + 3);
		break;
	case PTWHO_PACKET_CFE:
		packet->cfe.type = bytes[2] & 0x1f;
		packet->cfe.fup = bytes[2] & 0x80;
		packet->cfe.vector = bytes[3];
		break;
	case PTWHO_PACKET_BBP:
		decode->block_type = bytes[2] & 0x1f;
		packet->bbp.type = decode->block_type;
		packet->bbp.item_size = decode->framing.item_bytes;
		break;
	case PTWHO_PACKET_BIP:
		packet->bip.id = bytes[0] >> 3;
		packet->bip.size = packet->size - 1;
		packet->bip.payload = payload_word(bytes + 1, packet->bip.size);
		packet->bip.block_type = decode->block_type;
		break;
	case PTWHO_PACKET_TRIG:
		packet->trig.fup = bytes[1] & 0x80;
		packet->trig.has_instructions = bytes[1] & 0x40;
		packet->trig.multiple = bytes[1] & 0x20;
		packet->trig.triggers = bytes[2];
		packet->trig.instructions =
			packet->trig.has_instructions ? load_le16(bytes + 3) : 0;
		break;
	default:
		break;
	}
}

static ALWAYS_INLINE bool call(struct ptwho_decoder *decoder, struct ptwho_packet *packet,
			       unsigned int kind, unsigned int size)
{
	ptwho_packet_fn *callback = decoder->callbacks[kind];
	int result;

	if (unlikely(!callback))
		return true;
	packet->size = size;
	packet->kind = kind;
	result = callback(decoder->handler.user, &decoder->decode.context, packet);
	return likely(!result) || decode_fail(&decoder->decode, -ECANCELED, result);
}

/*
 * Calls the handler for one whole packet of any kind, or skips the junk that an erratum left. The
 * caller has set context.offset.
 */
static bool deliver(struct ptwho_decoder *decoder, struct frame frame, const uint8_t *bytes)
{
	struct ptwho_packet packet = { .bytes = bytes, .size = frame.size, .kind = frame.kind };
	struct decode *decode = &decoder->decode;

	if (frame.kind == FRAME_JUNK) {
		decode->status.skipped_bytes += frame.size;
		return true;
	}
	decode->context.block_open = decode->framing.item_bytes;
	read_payload(decode, &packet);
	return call(decoder, &packet, frame.kind, frame.size);
}

static ALWAYS_INLINE bool pass(struct ptwho_decoder *decoder, const uint8_t **at,
			       struct ptwho_packet *packet, unsigned int kind, size_t size)
{
	*at += size;
	return call(decoder, packet, kind, size);
}

/*
 * Delivers the packet at *@at and advances past it. The packet must be outside a BBP..BEP block and
 * at least LANES_MARGIN bytes from the piece's end. Returns false at damage, when a block opens,
 * and if the decode has failed.
 *
 * Each common kind has its own call site, so the only branch that is hard to predict is the one on
 * the kind.
 */
static ALWAYS_INLINE bool deliver_next(struct ptwho_decoder *decoder, const uint8_t **at,
				       struct ptwho_packet *packet)
{
	struct decode *decode = &decoder->decode;
	const uint8_t *bytes = *at;
	uint32_t head = load_le32(bytes);
	uint8_t opcode = head;
	struct frame frame;
	size_t size;

	packet->bytes = bytes;
	if (!(opcode & 1)) {
		if (likely(opcode > OPCODE_EXTENDED)) {
			packet->tnt = short_tnts[opcode >> 1];
			return pass(decoder, at, packet, PTWHO_PACKET_TNT8, 1);
		}
		if (!opcode)
			return pass(decoder, at, packet, PTWHO_PACKET_PAD, 1);
		if ((uint16_t)head == PIP_OPCODE && !may_be_cut(bytes, PIP_BYTES)) {
			read_pip(&packet->pip, bytes);
			return pass(decoder, at, packet, PTWHO_PACKET_PIP, PIP_BYTES);
		}
	} else if (opcode & 2) {
		/*
		 * In a branch trace nearly every CYC has one or two bytes, and assuming so gives
		 * its size soonest. After a PIP that assumption would often fail, so it is not
		 * tried.
		 */
		uint32_t more = head >> 2 & 1;

		if (likely(packet->kind != PTWHO_PACKET_PIP && !(head >> 8 & more) &&
			   (uint16_t)(head >> 8) != OVF_OPCODE && !may_be_cut(bytes, 1 + more))) {
			packet->cyc = opcode >> 3 | (head >> 4 & 0xfe0 & -more);
			return pass(decoder, at, packet, PTWHO_PACKET_CYC, 1 + more);
		}
		size = short_cyc_size(head);
		if (size && !may_be_cut(bytes, size)) {
			packet->cyc = short_cyc_count(head, size);
			return pass(decoder, at, packet, PTWHO_PACKET_CYC, size);
		}
	} else if (opcode == OPCODE_MTC && !may_be_cut(bytes, 2)) {
		packet->mtc = head >> 8;
		return pass(decoder, at, packet, PTWHO_PACKET_MTC, 2);
	} else {
		frame = frame_by_opcode[opcode];
		if (likely(frame.kind >= PTWHO_PACKET_TIP && frame.kind <= PTWHO_PACKET_FUP &&
			   !may_be_cut(bytes, frame.size))) {
			read_ip(&packet->ip, &decode->last_ip, opcode, load_le64(bytes + 1));
			return pass(decoder, at, packet, frame.kind, frame.size);
		}
	}

	frame = frame_slowly(&decode->framing, bytes, LANES_MARGIN, false);
	if (frame.kind > FRAME_JUNK)
		return false;
	*at += frame.size;
	return deliver(decoder, frame, bytes) && !decode->framing.item_bytes;
}

/*
 * Delivers packets one by one for about @reach bytes. Stops early at a BBP..BEP block, at damage,
 * or LANES_MARGIN bytes before the piece's end.
 */
static void decode_each(struct ptwho_decoder *decoder, struct piece *piece, size_t reach)
{
	const uint8_t *at = piece->bytes + piece->done;
	const uint8_t *last = at + min_u64(reach, piece->size - piece->done - LANES_MARGIN);
	uint64_t to_offset = piece->offset - (uintptr_t)piece->bytes;
	struct ptwho_packet packet = { 0 };

	do
		decoder->decode.context.offset = (uintptr_t)at + to_offset;
	while (likely(deliver_next(decoder, &at, &packet)) && likely(at <= last));
	piece->done = at - piece->bytes;
}

/*
 * Delivers the batch's stops (see lanes.h), up to the first whose size was guessed wrongly. Returns
 * the bytes consumed.
 */
static size_t take_batch(struct ptwho_decoder *decoder, const struct batch *batch, uint64_t offset)
{
	size_t valid = batch->end, taken = batch->end, overlap;
	struct ptwho_packet packet = { 0 };

	for (size_t i = 0; i < batch->stop_count; i++) {
		size_t stop = batch->stops[i];
		const uint8_t *at = batch->bytes + stop;

		decoder->decode.context.offset = offset + stop;
		if (!deliver_next(decoder, &at, &packet) ||
		    at != batch->bytes + stop + batch->sizes[stop]) {
			valid = stop;
			taken = at - batch->bytes;
			break;
		}
	}
	/*
	 * If we ended inside a PSB, the batch stepped over a packet that this PSB had cut short. Go
	 * back to that packet's start, so that frame_next() reports it.
	 */
	overlap = frame_psb_overlap(batch->bytes + taken, taken, LANES_MARGIN - PSB_BYTES);
	if (overlap && valid == taken && !decoder->decode.error) {
		for (taken -= overlap; taken && batch->passed[taken] == OPCODE_EXTENDED;)
			taken--;
		valid = taken;
	}
	if (decoder->counter)
		batch_count(batch, valid, decoder->counter->packets);
	return taken;
}

static bool may_go_fast(const struct decode *decode, const struct piece *piece)
{
	return piece->size - piece->done >= LANES_MIN_BYTES && !decode->framing.item_bytes &&
	       !decode->error;
}

/*
 * Decodes in AVX2 batches, which skip the packets that have no callback. Stops at a BBP..BEP block,
 * at damage, or near the piece's end.
 */
static void decode_batches(struct ptwho_decoder *decoder, struct piece *piece)
{
	struct decode *decode = &decoder->decode;
	size_t used = BATCH_MIN_BYTES;
	unsigned int dense_batches = 0;
	struct batch batch;

	while (used && may_go_fast(decode, piece)) {
		/* Batches only add cost where few packets can be skipped, as in context mode. */
		if (dense_batches == 2) {
			decode_each(decoder, piece, 4 * BATCH_MAX_BYTES);
			return;
		}
		batch_frame(&batch, piece->bytes + piece->done, piece->size - piece->done,
			    batch_next_reach(used), decoder->stop_at, decode->framing.errata);
		used = take_batch(decoder, &batch, piece->offset + piece->done);
		piece->done += used;
		dense_batches =
			used < batch.stop_count * DENSE_BYTES_PER_STOP ? dense_batches + 1 : 0;
	}
}

static bool report_damage(struct ptwho_decoder *decoder, struct frame frame)
{
	struct decode *decode = &decoder->decode;
	int result = 0;

	decode->status.errors++;
	decode_lose_sync(decode);
	if (decoder->handler.error)
		result = decoder->handler.error(decoder->handler.user, &decode->context,
						frame.kind == FRAME_BAD_OPCODE ?
							PTWHO_PACKET_BAD_OPCODE :
							PTWHO_PACKET_BAD_PAYLOAD);
	if (result)
		return decode_fail(decode, -ECANCELED, result);
	if (decoder->options.flags & PTWHO_DECODE_NO_RESYNC)
		return decode_fail(decode, -EBADMSG, 0);
	return true;
}

bool decode_piece(void *reader, struct piece *piece)
{
	struct ptwho_decoder *decoder = reader;
	struct decode *decode = &decoder->decode;

	while (piece->done < piece->size && !decode->error) {
		const uint8_t *bytes = piece->bytes + piece->done;
		size_t left = piece->size - piece->done;
		struct frame frame;

		if (!decode->synced) {
			size_t skip;

			decode->synced = frame_find_psb(bytes, left, piece->last, &skip);
			decode->status.skipped_bytes += skip;
			piece->done += skip;
			if (!decode->synced)
				break;
			continue;
		}

		frame = frame_next(&decode->framing, bytes, left, piece->last);
		if (frame.kind == FRAME_SHORT)
			break;
		decode->context.offset = piece->offset + piece->done;
		if (frame.kind > FRAME_JUNK) {
			report_damage(decoder, frame);
			continue;
		}
		if (!deliver(decoder, frame, bytes))
			break;
		piece->done += frame.size;

		if (!may_go_fast(decode, piece))
			continue;
		if (decoder->bulk)
			piece->done += decoder->bulk(
				decoder->handler.user, piece->bytes + piece->done,
				piece->size - piece->done - LANES_MARGIN, &decode->last_ip);
		else if (HAVE_LANES && decoder->batches)
			decode_batches(decoder, piece);
		else
			decode_each(decoder, piece, SIZE_MAX);
	}
	return !decode->error;
}
