// SPDX-License-Identifier: MIT
/* Packing wraps gives back the same bytes, and leaves little of a trace without branches. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "packet/wraps.h"
#include "support/core.h"
#include "support/stream.h"

static size_t assert_round_trip(const uint8_t *bytes, size_t size)
{
	uint8_t *piece = stream_piece(bytes, size), *packed = malloc(size + WRAPS_OVERHEAD);
	size_t packed_size = wraps_pack(packed, piece, size);
	static struct wraps_buffer buffer;
	uint32_t unpacked_size;

	assert_true(packed_size <= size + WRAPS_OVERHEAD);
	assert_memory_equal(wraps_unpack(&buffer, packed, &unpacked_size), bytes, size);
	assert_int_equal(unpacked_size, size);
	free(piece);
	free(packed);
	return packed_size;
}

static void any_bytes_come_back(void **state)
{
	static uint8_t bytes[WRAPS_MAX_BYTES];

	for (uint64_t seed = 0; seed < 2000; seed++) {
		struct dice dice = { seed };
		size_t size = seed % 100 ? dice_below(&dice, 200) : WRAPS_MAX_BYTES;
		size_t phase = 0, rarity = 2 + dice_below(&dice, size + 1);

		for (size_t at = 0; at < size; at++) {
			phase += dice_one_in(&dice, rarity);
			bytes[at] = dice_one_in(&dice, rarity) ? dice_roll(&dice) :
								 0xff - (at + phase) % 2;
		}
		assert_round_trip(bytes, size);
	}
}

/* A PIP takes 8 bytes, its CYC and PADs up to 9, and the run before it 4. */
static void a_tick_packs_to_its_other_packets(void **state)
{
	const uint64_t pips = 100;
	struct core core = { .cr3 = 0x1000 };

	core_start(&core, 0);
	for (uint64_t i = 1; i <= pips; i++)
		core_load_cr3(&core, i * 99991, i << 12, false);
	assert_true(core.out.size > 15000);
	assert_true(assert_round_trip(core.out.bytes, core.out.size) <= 200 + pips * 21);
	encoder_done(&core.out);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_bytes_come_back),
		cmocka_unit_test(a_tick_packs_to_its_other_packets),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
