// SPDX-License-Identifier: MIT
/* The decoder against libipt, packet by packet. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <intel-pt.h>

#include "support/decoding.h"
#include "util/util.h"

/* libipt 2.0 knows none of these. */
#define NOT_IN_LIBIPT (KIND(EVD) | KIND(CFE) | KIND(BBP) | KIND(BIP) | KIND(BEP) | KIND(TRIG))

static const uint8_t kind_by_type[] = {
	[ppt_pad] = PTWHO_PACKET_PAD,	      [ppt_psb] = PTWHO_PACKET_PSB,
	[ppt_psbend] = PTWHO_PACKET_PSBEND,   [ppt_fup] = PTWHO_PACKET_FUP,
	[ppt_tip] = PTWHO_PACKET_TIP,	      [ppt_tip_pge] = PTWHO_PACKET_TIP_PGE,
	[ppt_tip_pgd] = PTWHO_PACKET_TIP_PGD, [ppt_tnt_8] = PTWHO_PACKET_TNT8,
	[ppt_tnt_64] = PTWHO_PACKET_TNT64,    [ppt_mode] = PTWHO_PACKET_MODE,
	[ppt_pip] = PTWHO_PACKET_PIP,	      [ppt_vmcs] = PTWHO_PACKET_VMCS,
	[ppt_cbr] = PTWHO_PACKET_CBR,	      [ppt_tsc] = PTWHO_PACKET_TSC,
	[ppt_tma] = PTWHO_PACKET_TMA,	      [ppt_mtc] = PTWHO_PACKET_MTC,
	[ppt_cyc] = PTWHO_PACKET_CYC,	      [ppt_stop] = PTWHO_PACKET_STOP,
	[ppt_ovf] = PTWHO_PACKET_OVF,	      [ppt_mnt] = PTWHO_PACKET_MNT,
	[ppt_exstop] = PTWHO_PACKET_EXSTOP,   [ppt_mwait] = PTWHO_PACKET_MWAIT,
	[ppt_pwre] = PTWHO_PACKET_PWRE,	      [ppt_pwrx] = PTWHO_PACKET_PWRX,
	[ppt_ptw] = PTWHO_PACKET_PTW,
};

static void take_mode(struct ptwho_packet_mode *ours, const struct pt_packet_mode *theirs)
{
	static const uint8_t bits[] = { [ptem_16bit] = 16, [ptem_32bit] = 32, [ptem_64bit] = 64 };

	if (theirs->leaf == pt_mol_exec) {
		ours->leaf = PTWHO_MODE_EXEC;
		ours->exec_mode = bits[pt_get_exec_mode(&theirs->bits.exec)];
	} else {
		ours->leaf = PTWHO_MODE_TSX;
		ours->in_transaction = theirs->bits.tsx.intx;
		ours->aborted = theirs->bits.tsx.abrt;
	}
}

/*
 * Overwrites each field that libipt reads. It gives no rebuilt IP, IF or timer wake at this level,
 * and takes PWRE's hardware bit from another place than the manual does.
 */
static void take_fields(struct ptwho_packet *ours, const struct pt_packet *theirs)
{
	const typeof(theirs->payload) *payload = &theirs->payload;

	assert_in_range(theirs->type, ppt_pad, ARRAY_SIZE(kind_by_type) - 1);
	ours->kind = kind_by_type[theirs->type];
	ours->size = theirs->size;

	switch (theirs->type) {
	case ppt_tnt_8:
	case ppt_tnt_64:
		ours->tnt =
			(struct ptwho_packet_tnt){ payload->tnt.payload, payload->tnt.bit_size };
		break;
	case ppt_fup:
	case ppt_tip:
	case ppt_tip_pge:
	case ppt_tip_pgd:
		ours->ip.form = payload->ip.ipc;
		ours->ip.payload = payload->ip.ip;
		break;
	case ppt_mode:
		take_mode(&ours->mode, &payload->mode);
		break;
	case ppt_pip:
		ours->pip = (struct ptwho_packet_pip){ payload->pip.cr3, payload->pip.nr };
		break;
	case ppt_vmcs:
		ours->vmcs = payload->vmcs.base;
		break;
	case ppt_cbr:
		ours->cbr = payload->cbr.ratio;
		break;
	case ppt_tsc:
		ours->tsc = payload->tsc.tsc;
		break;
	case ppt_tma:
		ours->tma = (struct ptwho_packet_tma){ payload->tma.ctc, payload->tma.fc };
		break;
	case ppt_mtc:
		ours->mtc = payload->mtc.ctc;
		break;
	case ppt_cyc:
		ours->cyc = payload->cyc.value;
		break;
	case ppt_mnt:
		ours->mnt = payload->mnt.payload;
		break;
	case ppt_exstop:
		ours->fup = payload->exstop.ip;
		break;
	case ppt_mwait:
		ours->mwait =
			(struct ptwho_packet_mwait){ payload->mwait.hints, payload->mwait.ext };
		break;
	case ppt_pwre:
		ours->pwre.state = payload->pwre.state;
		ours->pwre.sub_state = payload->pwre.sub_state;
		break;
	case ppt_pwrx:
		ours->pwrx.last_state = payload->pwrx.last;
		ours->pwrx.deepest_state = payload->pwrx.deepest;
		ours->pwrx.interrupt = payload->pwrx.interrupt;
		ours->pwrx.store = payload->pwrx.store;
		ours->pwrx.hardware = payload->pwrx.autonomous;
		break;
	case ppt_ptw:
		ours->ptw =
			(struct ptwho_packet_ptw){ payload->ptw.payload,
						   pt_ptw_size(payload->ptw.plc), payload->ptw.ip };
		break;
	default:
		break;
	}
}

static void assert_libipt_agrees(const struct encoder *input, const struct packet_list *seen)
{
	struct pt_packet_decoder *decoder;
	struct pt_packet theirs;
	struct pt_config config;

	pt_config_init(&config);
	config.begin = input->bytes;
	config.end = input->bytes + input->size;
	decoder = pt_pkt_alloc_decoder(&config);
	assert_non_null(decoder);
	assert_true(pt_pkt_sync_forward(decoder) >= 0);

	for (size_t i = 0; i < seen->count; i++) {
		struct known_packet expected = seen->packets[i];

		assert_true(pt_pkt_next(decoder, &theirs, sizeof(theirs)) >= 0);
		assert_true(pt_pkt_get_offset(decoder, &expected.context.offset) >= 0);
		expected.context.offset -= theirs.size;
		take_fields(&expected.packet, &theirs);
		assert_same_packet(&seen->packets[i], &expected);
	}
	assert_int_equal(pt_pkt_next(decoder, &theirs, sizeof(theirs)), -pte_eos);
	pt_pkt_free_decoder(decoder);
}

static void random_streams_agree(void **state)
{
	for (uint64_t seed = 0; seed < 60; seed++) {
		struct stream stream = { .mix = seed % STREAM_MIXES, .without = NOT_IN_LIBIPT };
		struct decoding decoding = { 0 };
		struct dice dice = { seed };

		stream_generate(&stream, &dice, 20000);
		assert_int_equal(decoding_run(&decoding, &stream.out, &dice), 0);
		assert_libipt_agrees(&stream.out, &decoding.seen);
		decoding_done(&decoding);
		stream_discard(&stream);
	}
}

static void recordings_agree_however_they_are_split(void **state)
{
	static const size_t piece_sizes[] = { 0, 1, 3, 17, 200, 5000 };
	struct dice dice = { 1 };

	for (const char *const *name = stream_recordings; *name; name++) {
		struct decoding decoding = { 0 };
		struct stream stream = { 0 };

		if (!stream_load(&stream, *name))
			skip();
		for (size_t i = 0; i < ARRAY_SIZE(piece_sizes); i++) {
			decoding.most = piece_sizes[i];
			assert_int_equal(decoding_run(&decoding, &stream.out, &dice), 0);
			assert_int_equal(decoding.status.errors, 0);
			assert_libipt_agrees(&stream.out, &decoding.seen);
		}
		decoding_done(&decoding);
		stream_discard(&stream);
	}
}

/* libipt rebuilds IPs only above its packet layer, where the stream must make sense. */
static void rebuilt_ips_agree(void **state)
{
	static const uint8_t forms[] = { 1, 2, 3, 4, 6 };
	struct decoding decoding = { .ignored = EVERY_KIND & ~KIND(TIP) };
	struct pt_query_decoder *decoder;
	struct encoder input = { 0 };
	struct dice dice = { 1 };
	struct pt_config config;
	struct pt_event event;
	int status;
	uint64_t ip;

	for (int i = 0; i < 5000; i++) {
		if (i % 20 == 0) {
			encode_psb(&input);
			encode_fup(&input, forms[i / 20 % sizeof(forms)], dice_roll(&dice));
			encode_psbend(&input);
		}
		ip = dice_roll(&dice);
		encode_tip(&input, forms[dice_below(&dice, sizeof(forms))], ip);
	}
	assert_int_equal(decoding_run(&decoding, &input, &dice), 0);
	assert_int_equal(decoding.seen.count, 5000);

	pt_config_init(&config);
	config.begin = input.bytes;
	config.end = input.bytes + input.size;
	decoder = pt_qry_alloc_decoder(&config);
	assert_non_null(decoder);
	status = pt_qry_sync_forward(decoder, &ip);
	for (size_t i = 0; i < decoding.seen.count; i++) {
		while (status > 0 && status & pts_event_pending)
			status = pt_qry_event(decoder, &event, sizeof(event));
		status = pt_qry_indirect_branch(decoder, &ip);
		assert_true(status >= 0);
		assert_int_equal(decoding.seen.packets[i].packet.ip.address, ip);
	}
	pt_qry_free_decoder(decoder);
	decoding_done(&decoding);
	encoder_done(&input);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_streams_agree),
		cmocka_unit_test(rebuilt_ips_agree),
		cmocka_unit_test(recordings_agree_however_they_are_split),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
