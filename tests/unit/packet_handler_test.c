// SPDX-License-Identifier: MIT
/* The decoder's interface: options, errors, errata and the stock handlers. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "support/decoding.h"
#include "util/util.h"

#define PSB "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82"

static int append_line(void *user, const char *line)
{
	encode_bytes(user, line, strlen(line));
	encode_bytes(user, "\n", 1);
	return 0;
}

/* Holds the logger's output against @expected, in pieces of every size. */
static void check_log(const char *bytes, size_t size, uint32_t flags, uint32_t signature,
		      const char *expected)
{
	struct ptwho_decode_options options = { sizeof(options), .flags = flags,
						.signature = signature };
	struct ptwho_packet_handler handler = { .size = sizeof(handler) };
	struct encoder text = { 0 };
	struct ptwho_packet_logger logger = { append_line, &text };
	struct ptwho_decoder *decoder;

	assert_int_equal(ptwho_packet_logger_handler(&logger, &handler), 0);
	assert_int_equal(ptwho_decoder_new(&handler, &options, &decoder), 0);
	for (size_t step = 1; step <= size; step++) {
		text.size = 0;
		for (size_t at = 0; at < size; at += step)
			assert_int_equal(
				ptwho_decoder_feed(decoder, bytes + at, min_u64(step, size - at)),
				0);
		assert_int_equal(ptwho_decoder_finish(decoder), 0);
		encode_bytes(&text, "", 1);
		assert_string_equal((char *)text.bytes, expected);
	}
	ptwho_decoder_free(decoder);
	encoder_done(&text);
}

#define LOGS(bytes, expected) check_log(bytes, sizeof(bytes) - 1, 0, 0, expected)
#define LOGS_AT_ONCE(signature, bytes, expected) \
	check_log(bytes, sizeof(bytes) - 1, PTWHO_DECODE_NO_SEEK, signature, expected)

/* No other decoder at hand reads TRIG, so its bytes are spelled out from Intel's layout. */
static void trig_has_its_fields(void **state)
{
	LOGS_AT_ONCE(0, "\xd9\x80\x05\xd9\x60\x81\x34\x12",
		     "00000000  trig     triggers=0x5 multiple=0 fup=1\n"
		     "00000003  trig     triggers=0x81 multiple=1 fup=0 instructions=4660\n");
}

static void the_psb_is_the_end_of_its_pattern(void **state)
{
	LOGS("\x4d\x11\x22\x02\x82" PSB "\x02\x23", "00000005  psb\n"
						    "00000015  psbend\n");
	LOGS("\x00" PSB, "00000001  psb\n");
	LOGS("\x02\x82\x02\x82\x02\x23", "");
}

static void damage_costs_the_bytes_up_to_the_next_psb(void **state)
{
	LOGS(PSB "\x05\x59\x01" PSB "\x59\x02", "00000000  psb\n"
						"00000010  error    bad opcode\n"
						"00000013  psb\n"
						"00000023  mtc      ctc=2\n");
}

static void invalid_packets_are_errors(void **state)
{
	const char *opcode = "00000000  error    bad opcode\n";
	const char *payload = "00000000  error    bad payload\n";

	LOGS_AT_ONCE(0, "\x39", opcode);
	LOGS_AT_ONCE(0, "\x02\x52\0\0\0\0\0\0\0\0", opcode);	 /* PTW of a reserved size */
	LOGS_AT_ONCE(0, "\x02\xc3\x89\0\0\0\0\0\0\0\0", opcode); /* not quite MNT */
	LOGS_AT_ONCE(0, "\xad\0\0\0\0\0\0\0\0", payload);	 /* IPBytes 5 */
	LOGS_AT_ONCE(0, "\x99\x40", payload);
	LOGS_AT_ONCE(0, "\x99\x03", payload);
	LOGS_AT_ONCE(0, "\x99\x23", payload);
	LOGS_AT_ONCE(0, "\x02\xa3\0\0\0\0\0\0", payload);
	LOGS_AT_ONCE(0, "\x02\x82\0\0\0\0\0\0\0\0\0\0\0\0\0\0", payload);
	LOGS_AT_ONCE(0, "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x10", payload);
	LOGS_AT_ONCE(0, "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x0e",
		     "00000000  cyc      cycles=18446744073709551615\n");
}

static void overflow_keeps_the_last_ip(void **state)
{
	LOGS_AT_ONCE(0, "\x4d\x00\x00\x34\x12\x02\xf3\x3d\x78\x56",
		     "00000000  tip      form=2 ip=0x12340000\n"
		     "00000005  ovf\n"
		     "00000007  fup      form=1 ip=0x12345678\n");
}

static void skd007_shows_the_ovf_in_a_cyc(void **state)
{
	LOGS_AT_ONCE(SIGNATURE_SKD007, "\x0f\x02\xf3", "00000001  ovf\n");
	LOGS_AT_ONCE(SIGNATURE_SKD007, "\x0f\x02", "00000000  cyc      cycles=33\n");
	LOGS_AT_ONCE(SIGNATURE_SKZ84, "\x0f\x02\xf3",
		     "00000000  cyc      cycles=33\n"
		     "00000002  cyc      cycles=30\n");
}

static void skz84_drops_a_corrupt_tma_and_its_stray_byte(void **state)
{
	LOGS_AT_ONCE(SIGNATURE_SKZ84, "\x02\x73\x01\x00\x00\x02\x80\x05\x02\x23",
		     "00000008  psbend\n");
	LOGS_AT_ONCE(SIGNATURE_SKZ84, "\x02\x73\x01\x00\x00\x02\x01",
		     "00000000  tma      ctc=1 fast_counter=258\n");
	LOGS_AT_ONCE(SIGNATURE_SKD007, "\x02\x73\x01\x00\x00\x02\x80\x05",
		     "00000000  tma      ctc=1 fast_counter=2\n"
		     "00000007  error    bad opcode\n");
}

static void without_resync_damage_and_a_cut_are_failures(void **state)
{
	struct decoding decoding = { .options = { .flags = PTWHO_DECODE_NO_RESYNC,
						  .offset = 100 } };
	struct encoder input = { 0 };

	encode_psb(&input);
	encode_tsc(&input, 1);
	input.size--;
	assert_int_equal(decoding_run(&decoding, &input, NULL), -ENODATA);
	assert_int_equal(decoding.status.offset, 116);

	encode_bytes(&input, "\x00\x05" PSB, 18);
	assert_int_equal(decoding_run(&decoding, &input, NULL), -EBADMSG);
	assert_int_equal(decoding.status.offset, 124);
	assert_int_equal(decoding.status.handler_error, 0);
	assert_int_equal(decoding.seen.count, 3);
	decoding_done(&decoding);
	encoder_done(&input);
}

static void a_gap_drops_the_cut_packet_and_the_mode(void **state)
{
	struct ptwho_decode_options options = { sizeof(options), .exec_mode = PTWHO_EXEC_32 };
	struct ptwho_decode_status status = { .size = sizeof(status) };
	struct decoding decoding = { 0 };
	struct ptwho_packet_handler handler = decoding_handler(&decoding);
	struct ptwho_decoder *decoder;

	assert_int_equal(ptwho_decoder_new(&handler, &options, &decoder), 0);
	assert_int_equal(ptwho_decoder_feed(decoder, PSB "\x02\x43\x01", 19), 0);
	assert_int_equal(ptwho_decoder_gap(decoder, 1000), 0);
	assert_int_equal(ptwho_decoder_feed(decoder, "\0\0\0\0\0" PSB, 21), 0);
	assert_int_equal(ptwho_decoder_finish(decoder), 0);
	assert_int_equal(ptwho_decoder_status(decoder, &status), 0);

	assert_int_equal(decoding.seen.count, 2);
	assert_int_equal(decoding.seen.packets[0].context.exec_mode, PTWHO_EXEC_32);
	assert_int_equal(decoding.seen.packets[1].context.exec_mode, PTWHO_EXEC_UNKNOWN);
	assert_int_equal(decoding.seen.packets[1].context.offset, 1005);
	assert_int_equal(status.bytes, 40);
	assert_int_equal(status.skipped_bytes, 8);
	assert_int_equal(status.errors, 0);
	ptwho_decoder_free(decoder);
	decoding_done(&decoding);
}

struct fuse {
	uint64_t offset;
	int error;
	unsigned int blown;
};

static int blow(void *user, const struct ptwho_packet_context *context,
		const struct ptwho_packet *packet)
{
	struct fuse *fuse = user;

	if (context->offset < fuse->offset)
		return 0;
	fuse->blown++;
	return fuse->error;
}

/* Even a value that the decoder could have given itself, and from every path that calls back. */
static void a_handlers_error_stops_the_decode_and_comes_back(void **state)
{
	static const int errors[] = { -EBADMSG, -ECANCELED, 42 };

	for (uint64_t seed = 0; seed < 600; seed++) {
		struct stream stream = { .mix = seed % STREAM_MIXES };
		struct fuse fuse = { .error = errors[seed % 7 % 3] };
		struct ptwho_packet_handler handler = { .size = sizeof(handler), .user = &fuse };
		struct ptwho_decode_status status = { .size = sizeof(status) };
		const struct known_packet *victim;
		struct ptwho_decoder *decoder;
		struct dice dice = { seed };
		size_t half;

		stream_generate(&stream, &dice, 1000);
		victim = &stream.known.packets[dice_below(&dice, stream.known.count)];
		fuse.offset = victim->context.offset;
		half = dice_one_in(&dice, 2) ? fuse.offset + 1 : stream.out.size / 2;
		ptwho_packet_handler_set(
			&handler, dice_one_in(&dice, 2) ? victim->packet.kind : PTWHO_PACKET_KINDS,
			blow);

		assert_int_equal(ptwho_decoder_new(&handler, NULL, &decoder), 0);
		ptwho_decoder_feed(decoder, stream.out.bytes, half);
		assert_int_equal(ptwho_decoder_feed(decoder, stream.out.bytes + half,
						    stream.out.size - half),
				 -ECANCELED);
		assert_int_equal(ptwho_decoder_gap(decoder, 0), -ECANCELED);
		assert_int_equal(ptwho_decoder_finish(decoder), -ECANCELED);
		assert_int_equal(ptwho_decoder_status(decoder, &status), 0);
		assert_int_equal(status.handler_error, fuse.error);
		assert_int_equal(status.offset, fuse.offset);
		assert_int_equal(fuse.blown, 1);

		assert_int_equal(ptwho_decoder_finish(decoder), 0);
		ptwho_decoder_free(decoder);
		stream_discard(&stream);
	}
}

static void the_combiner_feeds_both_and_names_the_one_that_failed(void **state)
{
	static const char bytes[] = PSB "\x59\x01\x05" PSB "\x59\x02\x00";
	struct fuse fuse = { .offset = UINT64_MAX, .error = 7 };
	struct ptwho_packet_handler failing = { sizeof(failing), .user = &fuse, .mtc = blow };
	struct ptwho_packet_handler counting = { .size = sizeof(counting) }, both = counting;
	struct ptwho_packet_combiner combiner = { &counting, &failing, NULL };
	struct ptwho_decode_status status = { .size = sizeof(status) };
	struct decoding decoding = { .ignored = EVERY_KIND };
	struct ptwho_packet_handler errors_only = decoding_handler(&decoding);
	struct ptwho_packet_counter counter;

	assert_int_equal(ptwho_packet_counter_handler(&counter, &counting), 0);
	assert_int_equal(ptwho_packet_combiner_handler(&combiner, &both), 0);
	fuse.offset = 20;
	assert_int_equal(ptwho_decode(bytes, sizeof(bytes) - 1, &both, NULL, &status), -ECANCELED);
	assert_int_equal(status.handler_error, 7);
	assert_ptr_equal(combiner.failed, &failing);
	assert_int_equal(counter.packets[PTWHO_PACKET_MTC], 2);
	assert_int_equal(counter.packets[PTWHO_PACKET_PAD], 0);

	combiner = (struct ptwho_packet_combiner){ &failing, &counting, NULL };
	assert_int_equal(ptwho_decode(bytes, sizeof(bytes) - 1, &both, NULL, NULL), -ECANCELED);
	assert_ptr_equal(combiner.failed, &failing);
	assert_int_equal(counter.packets[PTWHO_PACKET_MTC], 1);

	fuse.offset = UINT64_MAX;
	combiner.second = &errors_only;
	assert_int_equal(ptwho_packet_combiner_handler(&combiner, &both), 0);
	assert_non_null(both.mtc);
	assert_null(both.pad);
	assert_int_equal(ptwho_decode(bytes, sizeof(bytes) - 1, &both, NULL, NULL), 0);
	assert_null(combiner.failed);
	assert_int_equal(decoding.seen.count, 1);
	assert_int_equal(ptwho_packet_combiner_handler(&combiner, &failing), -EINVAL);
	decoding_done(&decoding);
}

static void structs_may_be_older_or_newer(void **state)
{
	struct fuse fuse = { .error = 1 };
	struct ptwho_packet_handler old = { offsetof(struct ptwho_packet_handler, psb),
					    .user = &fuse, .psb = blow };
	struct {
		struct ptwho_decode_options known;
		uint64_t added;
	} options = { .known.size = sizeof(options) };
	struct ptwho_decode_status status = { .size = offsetof(struct ptwho_decode_status, errors),
					      .errors = 9 };

	assert_int_equal(ptwho_decode(PSB, 16, &old, &options.known, &status), 0);
	assert_int_equal(status.bytes, 16);
	assert_int_equal(status.errors, 9);
	assert_int_equal(ptwho_packet_handler_set(&old, PTWHO_PACKET_PSB, blow), -EINVAL);

	options.added = 1;
	assert_int_equal(ptwho_decode(PSB, 16, &old, &options.known, NULL), -E2BIG);
}

static void bad_arguments_are_refused(void **state)
{
	static const struct ptwho_decode_options bad[] = {
		{ .size = 0 },
		{ .size = SIZE_MAX },
		{ sizeof(bad[0]), .flags = 1u << 31 },
		{ sizeof(bad[0]), .exec_mode = 8 },
		{ sizeof(bad[0]), .reserved = 1 },
	};
	struct ptwho_packet_handler handler = { .size = sizeof(handler) }, unsized = { 0 };
	struct ptwho_decode_status status = { 0 };
	struct ptwho_packet_logger logger = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(ptwho_decode(PSB, 16, &handler, &bad[i], NULL), -EINVAL);
	assert_int_equal(ptwho_decode(PSB, 16, NULL, NULL, NULL), -EINVAL);
	assert_int_equal(ptwho_decode(PSB, 16, &unsized, NULL, NULL), -EINVAL);
	assert_int_equal(ptwho_decode(PSB, 16, &handler, NULL, &status), -EINVAL);
	assert_int_equal(ptwho_decode(NULL, 1, &handler, NULL, NULL), -EINVAL);
	assert_int_equal(ptwho_decode(NULL, 0, &handler, NULL, NULL), 0);
	assert_int_equal(ptwho_decoder_feed(NULL, PSB, 16), -EINVAL);
	assert_int_equal(ptwho_packet_logger_handler(&logger, &handler), -EINVAL);
	assert_int_equal(ptwho_packet_handler_set(&handler, PTWHO_PACKET_KINDS + 1, blow), -EINVAL);
	assert_null(ptwho_packet_name(PTWHO_PACKET_KINDS));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(trig_has_its_fields),
		cmocka_unit_test(the_psb_is_the_end_of_its_pattern),
		cmocka_unit_test(damage_costs_the_bytes_up_to_the_next_psb),
		cmocka_unit_test(invalid_packets_are_errors),
		cmocka_unit_test(overflow_keeps_the_last_ip),
		cmocka_unit_test(skd007_shows_the_ovf_in_a_cyc),
		cmocka_unit_test(skz84_drops_a_corrupt_tma_and_its_stray_byte),
		cmocka_unit_test(without_resync_damage_and_a_cut_are_failures),
		cmocka_unit_test(a_gap_drops_the_cut_packet_and_the_mode),
		cmocka_unit_test(a_handlers_error_stops_the_decode_and_comes_back),
		cmocka_unit_test(the_combiner_feeds_both_and_names_the_one_that_failed),
		cmocka_unit_test(structs_may_be_older_or_newer),
		cmocka_unit_test(bad_arguments_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
