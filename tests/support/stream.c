// SPDX-License-Identifier: MIT
#include "support/stream.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"
#include "util/util.h"

#define P(kind) PTWHO_PACKET_##kind

#define FULL_COUNTER 4095

/* What a decoder must keep track of. */
struct generator {
	struct stream *stream;
	struct dice *dice;
	struct ptwho_packet_context context;
	struct ptwho_packet_bbp block;
	uint64_t last_ip;
	bool wrapping; /* every CYC is a full counter's */
};

void packet_list_add(struct packet_list *list, const struct ptwho_packet_context *context,
		     const struct ptwho_packet *packet)
{
	if (array_reserve(&list->packets, &list->capacity, list->count + 1))
		abort();
	list->packets[list->count++] = (struct known_packet){ *context, *packet };
}

/* Four in a thousand packets of any mix are of any kind. */
static unsigned int pick_kind(struct dice *dice, enum stream_mix mix)
{
	static const uint8_t common[STREAM_MIXES][8] = {
		[MIX_BRANCHES] = { P(TNT8), P(TNT8), P(TIP), P(TIP), P(PAD), P(FUP), P(TIP_PGE),
				   P(TIP_PGD) },
		[MIX_TNT] = { P(TNT8), P(TNT8), P(TNT8), P(TNT8), P(TNT8), P(TNT8), P(TNT8),
			      P(TNT8) },
		[MIX_MTC] = { P(TNT8), P(TNT8), P(TNT8), P(TNT8), P(PAD), P(TIP), P(TIP), P(MTC) },
		[MIX_CYC] = { P(TNT8), P(TNT8), P(CYC), P(CYC), P(CYC), P(PAD), P(TIP), P(MTC) },
		[MIX_CONTEXT] = { P(CYC), P(CYC), P(CYC), P(PIP), P(PIP), P(PIP), P(PAD), P(VMCS) },
	};

	if (dice_one_in(dice, 400))
		return P(PSB);
	if (mix == MIX_EVEN || dice_one_in(dice, 250))
		return dice_below(dice, PTWHO_PACKET_KINDS);
	return common[mix][dice_below(dice, 8)];
}

static void make_tnt(struct generator *gen, struct ptwho_packet *packet)
{
	struct ptwho_packet_tnt *tnt = &packet->tnt;
	bool is_short = packet->kind == P(TNT8);

	/* In a block, a first byte that ends in 100 would be a BIP. */
	do {
		tnt->count = 1 + dice_below(gen->dice, is_short ? 6 : 47);
		tnt->bits = dice_bits(gen->dice, tnt->count);
	} while (gen->context.block_open && ((1ull << tnt->count | tnt->bits) & 3) == 2);
	(is_short ? encode_tnt8 : encode_tnt64)(&gen->stream->out, tnt->bits, tnt->count);
}

static void make_ip(struct generator *gen, struct ptwho_packet *packet)
{
	static void (*const encode[])(struct encoder *, unsigned int, uint64_t) = {
		[P(TIP)] = encode_tip,
		[P(TIP_PGE)] = encode_tip_pge,
		[P(TIP_PGD)] = encode_tip_pgd,
		[P(FUP)] = encode_fup,
	};
	static const uint8_t forms[] = { 0, 1, 2, 3, 4, 6 }, widths[] = { 0, 16, 32, 48, 48, 64 };
	size_t choice = dice_below(gen->dice, ARRAY_SIZE(forms));
	struct ptwho_packet_ip *ip = &packet->ip;
	unsigned int width = widths[choice];

	ip->form = forms[choice];
	if (width) {
		ip->payload = dice_bits(gen->dice, width);
		ip->address = ip->payload;
		if (ip->form == PTWHO_IP_SIGNED_48)
			ip->address |= ip->payload >> 47 ? 0xffffull << 48 : 0;
		else if (width < 64)
			ip->address |= gen->last_ip >> width << width;
		gen->last_ip = ip->address;
	}
	encode[packet->kind](&gen->stream->out, ip->form, ip->address);
}

static void make_mode(struct generator *gen, struct ptwho_packet_mode *mode)
{
	unsigned int choice = dice_below(gen->dice, 3);

	mode->leaf = dice_bits(gen->dice, 1);
	if (mode->leaf == PTWHO_MODE_EXEC) {
		gen->context.exec_mode = mode->exec_mode = 16 << choice;
		mode->interrupts = dice_bits(gen->dice, 1);
		encode_mode_exec(&gen->stream->out, mode->exec_mode, mode->interrupts);
	} else {
		mode->in_transaction = choice == 1;
		mode->aborted = choice == 2;
		encode_mode_tsx(&gen->stream->out, mode->in_transaction, mode->aborted);
	}
}

/* Mostly of one byte or two, which the vector code sums. libipt reads up to 61 bits. */
static uint64_t pick_cycles(struct dice *dice)
{
	unsigned int most = dice_one_in(dice, 50) ? 61 : dice_one_in(dice, 20) ? 26 : 12;

	return dice_one_in(dice, 4) ? FULL_COUNTER : dice_bits(dice, 1 + dice_below(dice, most));
}

static void make_power(struct generator *gen, struct ptwho_packet *packet)
{
	struct encoder *out = &gen->stream->out;
	uint64_t bits = dice_roll(gen->dice);

	if (packet->kind == P(MWAIT)) {
		packet->mwait = (struct ptwho_packet_mwait){ bits, bits >> 8 & 3 };
		encode_mwait(out, bits, bits >> 8 & 3);
	} else if (packet->kind == P(PWRE)) {
		packet->pwre =
			(struct ptwho_packet_pwre){ bits & 15, bits >> 4 & 15, bits >> 8 & 1 };
		encode_pwre(out, bits & 15, bits >> 4 & 15, bits >> 8 & 1);
	} else {
		packet->pwrx = (struct ptwho_packet_pwrx){
			bits >> 4 & 15, bits >> 8 & 15, bits & 1, bits & 2, bits & 4, bits & 8,
		};
		encode_pwrx(out, bits >> 4 & 15, bits >> 8 & 15, bits & 15);
	}
}

static void make_packet(struct generator *gen, struct ptwho_packet *packet)
{
	struct encoder *out = &gen->stream->out;
	uint64_t word = dice_roll(gen->dice), bits = dice_roll(gen->dice);
	uint8_t size = bits & 0x100 ? 4 : 8;
	bool flag = bits & 0x200;

	switch (packet->kind) {
	case P(PAD):
		encode_pad(out);
		break;
	case P(TNT8):
	case P(TNT64):
		make_tnt(gen, packet);
		break;
	case P(MODE):
		make_mode(gen, &packet->mode);
		break;
	case P(PIP):
		packet->pip = (struct ptwho_packet_pip){ word >> 17 << 5, flag };
		encode_pip(out, packet->pip.cr3, flag);
		break;
	case P(VMCS):
		packet->vmcs = bits % 16 ? word >> 24 << 12 : PTWHO_VMCS_NONE;
		encode_vmcs(out, packet->vmcs);
		break;
	case P(TSC):
		packet->tsc = word >> 8;
		encode_tsc(out, packet->tsc);
		break;
	case P(TMA):
		packet->tma = (struct ptwho_packet_tma){ word, bits & 0x1ff };
		encode_tma(out, word, bits & 0x1ff);
		break;
	case P(MTC):
		packet->mtc = word;
		encode_mtc(out, word);
		break;
	case P(CYC):
		packet->cyc = gen->wrapping ? FULL_COUNTER : pick_cycles(gen->dice);
		encode_cyc(out, packet->cyc);
		break;
	case P(CBR):
		packet->cbr = word;
		encode_cbr(out, word);
		break;
	case P(PSB):
		gen->last_ip = 0;
		encode_psb(out);
		break;
	case P(PSBEND):
		encode_psbend(out);
		break;
	case P(OVF):
		encode_ovf(out);
		break;
	case P(STOP):
		encode_stop(out);
		break;
	case P(MNT):
		packet->mnt = word;
		encode_mnt(out, word);
		break;
	case P(PTW):
		packet->ptw = (struct ptwho_packet_ptw){ word >> (64 - 8 * size), size, flag };
		encode_ptw(out, packet->ptw.payload, size, flag);
		break;
	case P(EXSTOP):
	case P(BEP):
		packet->fup = flag;
		(packet->kind == P(BEP) ? encode_bep : encode_exstop)(out, flag);
		break;
	case P(MWAIT):
	case P(PWRE):
	case P(PWRX):
		make_power(gen, packet);
		break;
	case P(EVD):
		packet->evd = (struct ptwho_packet_evd){ word, bits & 0x3f };
		encode_evd(out, bits & 0x3f, word);
		break;
	case P(CFE):
		packet->cfe = (struct ptwho_packet_cfe){ bits & 0x1f, word, flag };
		encode_cfe(out, bits & 0x1f, word, flag);
		break;
	case P(BBP):
		gen->block = packet->bbp = (struct ptwho_packet_bbp){ bits & 0x1f, size };
		encode_bbp(out, bits & 0x1f, size);
		break;
	case P(BIP):
		size = gen->block.item_size;
		packet->bip = (struct ptwho_packet_bip){ word >> (64 - 8 * size), bits & 0x1f, size,
							 gen->block.type };
		encode_bip(out, bits & 0x1f, packet->bip.payload, size);
		break;
	case P(TRIG):
		packet->trig = (struct ptwho_packet_trig){ word >> 16, flag, bits & 1, bits & 2,
							   bits & 2 ? word : 0 };
		encode_trig(out, word >> 16, bits & 2 ? (uint16_t)word : -1, bits & 1, flag);
		break;
	default:
		make_ip(gen, packet);
	}
}

static void set_reserved_bits(struct dice *dice, const struct ptwho_packet *packet, uint8_t *bytes)
{
	static const uint8_t reserved[PTWHO_PACKET_KINDS][10] = {
		[P(MODE)] = { 0, 0x18 },
		[P(TMA)] = { 0, 0, 0, 0, 0xff, 0, 0xfe },
		[P(CBR)] = { 0, 0, 0, 0xff },
		[P(MWAIT)] = { 0, 0, 0, 0xff, 0xff, 0xff, 0xfc, 0xff, 0xff, 0xff },
		[P(PWRE)] = { 0, 0, 0x7f },
		[P(PWRX)] = { 0, 0, 0, 0xf0, 0xff, 0xff, 0xff },
		[P(EVD)] = { 0, 0, 0xc0 },
		[P(CFE)] = { 0, 0, 0x60 },
		[P(BBP)] = { 0, 0, 0x60 },
		[P(TRIG)] = { 0, 0x1f },
	};

	for (size_t i = 0; i < packet->size && i < sizeof(reserved[0]); i++)
		bytes[i] |= reserved[packet->kind][i] & dice_roll(dice);
}

static void add_packet(struct generator *gen, unsigned int kind)
{
	const uint64_t keep_block = KIND(PAD) | KIND(TSC) | KIND(TMA) | KIND(MTC) | KIND(CYC) |
				    KIND(CBR) | KIND(FUP) | KIND(MNT) | KIND(EXSTOP) | KIND(PWRE) |
				    KIND(PWRX) | KIND(BIP);
	struct ptwho_packet packet = { .kind = kind };
	struct stream *stream = gen->stream;

	gen->context.offset = stream->out.size;
	make_packet(gen, &packet);
	packet.size = stream->out.size - gen->context.offset;
	if (stream->reserved_bits)
		set_reserved_bits(gen->dice, &packet, stream->out.bytes + gen->context.offset);
	if (!(keep_block >> kind & 1))
		gen->context.block_open = kind == P(BBP);
	packet_list_add(&stream->known, &gen->context, &packet);
}

/* As a real CPU in the default mode: wraps, and a PIP with PADs on either side of its CYC. */
static void add_padded_pip(struct generator *gen)
{
	static const unsigned int kinds[] = { P(CYC), P(PAD), P(CYC), P(PAD) };
	static const unsigned int most[] = { 100, 12, 2, 12 };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		gen->wrapping = !i;
		for (size_t left = dice_below(gen->dice, 1 + dice_below(gen->dice, most[i])); left;
		     left--)
			add_packet(gen, kinds[i]);
	}
	add_packet(gen, dice_one_in(gen->dice, 20) ? P(OVF) : P(PIP));
}

void stream_generate(struct stream *stream, struct dice *dice, size_t size)
{
	struct generator gen = { .stream = stream, .dice = dice };

	add_packet(&gen, P(PSB));
	add_packet(&gen, P(PSBEND));
	while (stream->out.size < size) {
		bool in_block = gen.context.block_open;
		unsigned int kind =
			in_block && dice_one_in(dice, 2) ? P(BIP) : pick_kind(dice, stream->mix);

		if (stream->mix == MIX_CONTEXT && kind == P(PIP) && !stream->without)
			add_padded_pip(&gen);
		else if (!(stream->without >> kind & 1) && (kind != P(BIP) || in_block))
			add_packet(&gen, kind);
	}
}

void stream_damage(struct stream *stream, struct dice *dice)
{
	/* The two errata, a CYC that is too long, and the start of a PSB, and a whole one. */
	static const char *const plants[] = {
		"\x07\x02\xf3",
		"\x02\x73\x11\x22\x33\x44\x55\x66",
		"\x07\x01\x01\x01\x01\x01\x01\x01\x01\x01\x01",
		"\x02\x82\x02\x82\x02",
		"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82",
	};
	struct encoder *out = &stream->out;

	for (size_t left = 1 + out->size / 1500; left && out->size > 64; left--) {
		size_t at = dice_below(dice, out->size - 32), cut = 1 + dice_below(dice, 31);
		const char *plant = plants[dice_below(dice, ARRAY_SIZE(plants))];

		switch (dice_below(dice, 3)) {
		case 0:
			out->bytes[at] = dice_roll(dice);
			break;
		case 1:
			out->size -= cut;
			memmove(out->bytes + at, out->bytes + at + cut, out->size - at);
			break;
		default:
			while (*plant)
				out->bytes[at++] = *plant++;
		}
	}
}

void stream_noise(struct stream *stream, struct dice *dice, size_t size)
{
	static const uint8_t likely[] = {
		0x02, 0x02, 0x82, 0x43, 0x63, 0x73, 0xf3, 0x07, 0x59, 0x04, 0x00, 0xcd,
	};

	while (stream->out.size < size) {
		uint8_t byte = dice_roll(dice);

		if (dice_one_in(dice, 3))
			byte = likely[dice_below(dice, sizeof(likely))];
		else if (!dice_one_in(dice, 4))
			byte &= 0xfe;
		encode_bytes(&stream->out, &byte, 1);
		if (dice_one_in(dice, 50))
			encode_psb(&stream->out);
	}
}

const char *const stream_recordings[] = {
	"skl-host-kvm.pt",  "skl-echo-cpu0.pt", "skl-echo-cpu3.pt",
	"clx-hello-cyc.pt", "skx-tiny-cyc.pt",	NULL,
};

bool stream_load(struct stream *stream, const char *name)
{
	const char *folder = getenv("PTWHO_TRACES");
	char path[PATH_MAX];
	uint8_t bytes[4096];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", folder ?: "../shared/traces", name);
	file = fopen(path, "re");
	if (!file)
		return false;
	while (!feof(file) && !ferror(file))
		encode_bytes(&stream->out, bytes, fread(bytes, 1, sizeof(bytes), file));
	fclose(file);
	return true;
}

void stream_discard(struct stream *stream)
{
	encoder_done(&stream->out);
	free(stream->known.packets);
	stream->known = (struct packet_list){ 0 };
}

uint8_t *stream_piece(const uint8_t *bytes, size_t size)
{
	uint8_t *copy = malloc(size ?: 1);

	if (!copy)
		abort();
	return memcpy(copy, bytes, size);
}

size_t stream_piece_size(struct dice *dice, size_t left, size_t most)
{
	return most >= left ? left : 1 + dice_below(dice, most);
}
