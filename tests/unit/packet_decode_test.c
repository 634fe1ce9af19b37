// SPDX-License-Identifier: MIT
/* The decoder's properties, on seeded random streams. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "support/decoding.h"
#include "util/util.h"

static const size_t piece_sizes[] = { 0, 1, 20, 300, 5000 };
static const uint32_t signatures[] = { 0, SIGNATURE_SKD007, SIGNATURE_SKZ84 };

/* Most often without TNT8, which is when the decoder steps over what it can. */
static uint64_t pick_ignored(struct dice *dice)
{
	uint64_t ignored = dice_roll(dice);

	if (dice_one_in(dice, 2))
		ignored |= dice_roll(dice);
	if (!dice_one_in(dice, 8))
		ignored |= KIND(TNT8);
	return ignored & EVERY_KIND;
}

static void every_kind_round_trips(void **state)
{
	uint64_t kinds = 0;

	for (uint64_t seed = 0; seed < 120; seed++) {
		struct stream stream = { .mix = seed % STREAM_MIXES, .reserved_bits = seed >= 60 };
		struct decoding decoding = { .most = piece_sizes[seed % ARRAY_SIZE(piece_sizes)] };
		struct dice dice = { seed };

		stream_generate(&stream, &dice, 20000);
		assert_int_equal(decoding_run(&decoding, &stream.out, &dice), 0);
		assert_same_packets(&decoding.seen, &stream.known, 0);
		assert_int_equal(decoding.status.bytes, stream.out.size);
		assert_int_equal(decoding.status.skipped_bytes, 0);
		for (size_t i = 0; i < decoding.seen.count; i++)
			kinds |= 1ull << decoding.seen.packets[i].packet.kind;
		decoding_done(&decoding);
		stream_discard(&stream);
	}
	assert_int_equal(kinds, EVERY_KIND);
}

static void ignored_kinds_change_nothing_else(void **state)
{
	for (uint64_t seed = 0; seed < 300; seed++) {
		struct stream stream = { .mix = seed % STREAM_MIXES };
		struct dice dice = { seed };
		struct decoding decoding = { .ignored = pick_ignored(&dice),
					     .most = seed % 5 * 900 };

		stream_generate(&stream, &dice, 20000);
		assert_int_equal(decoding_run(&decoding, &stream.out, &dice), 0);
		assert_same_packets(&decoding.seen, &stream.known, decoding.ignored);
		decoding_done(&decoding);
		stream_discard(&stream);
	}
}

static void assert_counter_agrees(const struct encoder *input, const struct decoding *reference)
{
	struct ptwho_packet_handler handler = { .size = sizeof(handler) };
	struct ptwho_packet_counter counter, expected = { 0 };

	for (size_t i = 0; i < reference->seen.count; i++)
		expected.packets[reference->seen.packets[i].packet.kind]++;
	expected.packets[KIND_ERROR] = 0;

	assert_int_equal(ptwho_packet_counter_handler(&counter, &handler), 0);
	assert_int_equal(
		ptwho_decode(input->bytes, input->size, &handler, &reference->options, NULL), 0);
	assert_memory_equal(&counter, &expected, sizeof(counter));
}

/* The reference is fed byte by byte, which keeps it off every fast path. Returns its errors. */
static uint64_t assert_fast_paths_agree(const struct encoder *input, struct dice *dice)
{
	struct decoding slow = { .most = 1, .options.signature = signatures[dice_below(dice, 3)] };
	uint64_t packet_bytes = 0;

	assert_int_equal(decoding_run(&slow, input, dice), 0);
	for (size_t i = 0; i < slow.seen.count; i++)
		if (slow.seen.packets[i].packet.kind != KIND_ERROR)
			packet_bytes += slow.seen.packets[i].packet.size;
	assert_int_equal(packet_bytes + slow.status.skipped_bytes, input->size);

	for (int round = 0; round < 4; round++) {
		struct decoding fast = {
			.options = slow.options,
			.ignored = round ? pick_ignored(dice) : 0,
			.most = round < 2 ? 0 : 1500,
		};

		fast.options.flags = round == 3 ? PTWHO_DECODE_NO_VECTOR : 0;
		assert_int_equal(decoding_run(&fast, input, dice), 0);
		assert_same_packets(&fast.seen, &slow.seen, fast.ignored);
		assert_memory_equal(&fast.status, &slow.status, sizeof(fast.status));
		decoding_done(&fast);
	}
	assert_counter_agrees(input, &slow);
	decoding_done(&slow);
	return slow.status.errors;
}

static void fast_paths_agree_on_damage(void **state)
{
	uint64_t errors = 0;

	for (uint64_t seed = 0; seed < 240; seed++) {
		struct stream stream = { .mix = seed % STREAM_MIXES };
		struct dice dice = { seed };

		stream_generate(&stream, &dice, 12000);
		stream_damage(&stream, &dice);
		errors += assert_fast_paths_agree(&stream.out, &dice);
		stream_discard(&stream);
	}
	assert_true(errors > 100);
}

static void fast_paths_agree_on_noise(void **state)
{
	for (uint64_t seed = 0; seed < 100; seed++) {
		struct stream stream = { 0 };
		struct dice dice = { seed };

		stream_noise(&stream, &dice, 12000);
		assert_true(assert_fast_paths_agree(&stream.out, &dice) > 0);
		stream_discard(&stream);
	}
}

static void fast_paths_agree_on_recordings(void **state)
{
	struct dice dice = { 1 };

	for (const char *const *name = stream_recordings; *name; name++) {
		struct stream stream = { 0 };

		if (!stream_load(&stream, *name))
			skip();
		assert_int_equal(assert_fast_paths_agree(&stream.out, &dice), 0);
		stream_discard(&stream);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_kind_round_trips),
		cmocka_unit_test(ignored_kinds_change_nothing_else),
		cmocka_unit_test(fast_paths_agree_on_damage),
		cmocka_unit_test(fast_paths_agree_on_noise),
		cmocka_unit_test(fast_paths_agree_on_recordings),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
