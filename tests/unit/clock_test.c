// SPDX-License-Identifier: MIT
/*
 * Steps' times against the formulas of the SDM's "Tracking Time":
 *
 *	at an MTC	TSC - FastCounter + (crystal ticks since the TMA) * CPUID.15H:EBX / EAX
 *	after a CYC	that, or the last TSC, + cycles * (non-turbo ratio) / CBR
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "clock/guest_tsc.h"
#include "clock/stream.h"
#include "record/rtit.h"
#include "support/dice.h"
#include "support/encoder.h"
#include "util/util.h"

#define FIRST_TSC 0x123456789a00ull
#define NONTURBO  24
#define TSC_KHZ	  2400000
#define MAX_PIPS  1000
#define CONTEXTS  (RTIT_OS | RTIT_USER | RTIT_TSC_EN)

static struct bench {
	struct ptwho_host host;
	struct map guest_tscs;
	struct stream stream;
	struct encoder out;
	uint64_t offset, cr3;
	struct dice dice;
	uint64_t times[MAX_PIPS]; /* at which the PIPs are due */
	size_t count;
} bench;

static void begin(uint32_t host_flags, struct ptwho_cpu cpu)
{
	bench = (struct bench){ { host_flags, TSC_KHZ },
				MAP_OF(uint64_t, struct guest_tsc),
				.cr3 = 0x1000,
				.dice = { 1 } };
	cpu.nonturbo_ratio = NONTURBO;
	stream_init(&bench.stream, &bench.host, &bench.guest_tscs);
	assert_int_equal(stream_put_cpu(&bench.stream, &cpu), 0);
}

static void psb(uint64_t tsc, uint8_t cbr, uint16_t ctc, uint16_t fast_counter)
{
	encode_psb(&bench.out);
	encode_tsc(&bench.out, tsc);
	encode_tma(&bench.out, ctc, fast_counter);
	encode_pip(&bench.out, bench.cr3, false);
	encode_cbr(&bench.out, cbr);
	encode_psbend(&bench.out);
}

static void pip_due_at(uint64_t time)
{
	assert_true(bench.count < MAX_PIPS);
	encode_pip(&bench.out, bench.cr3 += 0x1000, false);
	bench.times[bench.count++] = time;
}

/* In pieces of any size, since no time may depend on where the records are cut. */
static void flush(void)
{
	for (size_t at = 0, size; at < bench.out.size; at += size, bench.offset += size) {
		size = min_u64(1 + dice_below(&bench.dice, 200), bench.out.size - at);
		assert_int_equal(
			stream_put_trace(&bench.stream, bench.offset, bench.out.bytes + at, size),
			0);
	}
	encoder_done(&bench.out);
}

static void put_clock(uint64_t tsc, uint64_t ns, enum ptwho_clock_kind kind)
{
	const struct ptwho_clock clock = { tsc, .kind = kind };
	const struct ptwho_record record = { sizeof(clock), PTWHO_RECORD_CLOCK, .time = ns };

	flush();
	assert_int_equal(stream_put(&bench.stream, &record, &clock), 0);
}

/* @rounding is 1 where the formula does not give whole numbers. */
static void check(uint64_t rounding, bool estimated)
{
	const struct step_queue *queue = &bench.stream.queue;
	size_t seen = 0;

	flush();
	assert_int_equal(stream_finish(&bench.stream), 0);
	assert_int_equal(queue->ready, queue->count);
	for (const struct step *step = queue->steps; step < queue->steps + queue->ready; step++) {
		if (step->kind != STEP_CR3 || step->flags & STEP_RESTATED)
			continue;
		assert_true(seen < bench.count);
		assert_in_range(step->time, bench.times[seen] - rounding,
				bench.times[seen] + rounding);
		assert_int_equal(!!(step->flags & STEP_ESTIMATED), estimated);
		seen++;
	}
	assert_int_equal(seen, bench.count);
	stream_done(&bench.stream);
}

/* Lets a whole number of bus cycles pass, and returns that in TSC ticks. */
static uint64_t run(uint8_t cbr, uint64_t bus_cycles)
{
	encode_cyc(&bench.out, bus_cycles * cbr);
	return bus_cycles * NONTURBO;
}

static uint64_t run_a_while(uint8_t cbr)
{
	return run(cbr, 1 + dice_below(&bench.dice, 100));
}

static void a_cycle_lasts_the_nonturbo_ratio_over_the_cbr(void **state)
{
	static const uint8_t ratios[] = { 24, 8, 36, 12, 40 };
	uint64_t tsc = FIRST_TSC;
	uint8_t cbr = ratios[0];

	begin(0, (struct ptwho_cpu){ CONTEXTS | RTIT_CYC_EN });
	psb(tsc, cbr, 0, 0);
	for (int i = 1; i <= 600; i++) {
		pip_due_at(tsc += run_a_while(cbr));
		tsc += run_a_while(cbr);
		if (i % 100 == 0)
			psb(tsc, cbr, 0, 0);
		else if (i % 7 == 0)
			encode_cbr(&bench.out, cbr = ratios[i % ARRAY_SIZE(ratios)]);
	}
	check(1, false);
}

static void sleep_does_not_stretch_the_cycles_before_it(void **state)
{
	uint64_t tsc = FIRST_TSC;

	begin(0, (struct ptwho_cpu){ CONTEXTS | RTIT_CYC_EN });
	psb(tsc, 36, 0, 0);
	/* Times count as estimates until two TSCs have confirmed the rate. */
	psb(tsc += run(36, 10000), 36, 0, 0);
	for (int i = 0; i < 20; i++) {
		pip_due_at(tsc += run_a_while(36));
		encode_tsc(&bench.out, tsc += 1000000);
	}
	check(1, false);
}

static void times_go_on_where_the_56_bits_of_the_tsc_wrap(void **state)
{
	uint64_t tsc = (1ull << 56) - 30000;

	begin(0, (struct ptwho_cpu){ CONTEXTS | RTIT_CYC_EN });
	psb(tsc, 12, 0, 0);
	for (int i = 0; i < 20; i++) {
		pip_due_at(tsc += run(12, 100));
		tsc += run(12, 100);
		psb(tsc % (1ull << 56), 12, 0, 0);
	}
	check(0, false);
}

static struct ptwho_cpu with_mtcs(uint64_t ctl, uint64_t freq, uint32_t ebx, uint32_t eax)
{
	return (struct ptwho_cpu){ CONTEXTS | ctl | RTIT_MTC_EN | freq << RTIT_MTC_FREQ_SHIFT,
				   .leaf_15 = { eax, ebx } };
}

/* 600 MTCs wrap their payload twice, and 250 / 3 would show rounding errors that add up. */
static void mtcs_count_crystal_ticks_from_the_tma(void **state)
{
	const uint64_t first_ctc = 0x3fe35, fast_counter = 41;

	for (unsigned int freq = 0; freq <= 9; freq += 3) {
		uint64_t period = first_ctc >> freq;

		begin(0, with_mtcs(0, freq, 250, 3));
		psb(FIRST_TSC, 24, (uint16_t)first_ctc, fast_counter);
		for (int i = 0; i < 600; i++) {
			/* The CPU may drop some. */
			period += i % 50 == 49 ? 3 : 1;
			encode_mtc(&bench.out, period);
			if (dice_one_in(&bench.dice, 3))
				pip_due_at(FIRST_TSC - fast_counter +
					   ((period << freq) - first_ctc) * 250 / 3);
		}
		encode_mtc(&bench.out, period + 1);
		check(0, true);
	}
}

/* The crystal runs at a quarter of the bus's rate here, so an MTC comes each 32 bus cycles. */
static void cycles_count_from_the_last_mtc(void **state)
{
	const uint64_t first_ctc = 0x1238;

	begin(0, with_mtcs(RTIT_CYC_EN, 3, 4 * NONTURBO, 1));
	psb(FIRST_TSC, 36, first_ctc, 0);
	for (uint64_t period = 0; period < 600; period++) {
		uint64_t before = 1 + dice_below(&bench.dice, 31);

		pip_due_at(FIRST_TSC + period * 32 * NONTURBO + run(36, before));
		run(36, 32 - before);
		encode_mtc(&bench.out, (first_ctc >> 3) + period + 1);
	}
	check(1, false);
}

/* NTP slews CLOCK_MONOTONIC by up to 500 ppm, so each tick has a rate of its own. */
static void clock_records_convert_the_tsc_between_them(void **state)
{
	const uint64_t tick = TSC_KHZ; /* 1 ms */
	uint64_t tsc = FIRST_TSC, ns = 77 * NSEC_PER_SEC;

	begin(PTWHO_HOST_HAS_CLOCK, (struct ptwho_cpu){ CONTEXTS | RTIT_CYC_EN });
	put_clock(tsc, ns, PTWHO_CLOCK_START);
	for (int i = 0; i < 20; i++) {
		uint64_t length = NSEC_PER_MSEC - 500 + dice_below(&bench.dice, 1001);
		uint64_t passed = 0;

		psb(tsc, 32, 0, 0);
		while (passed < tick) {
			passed += run(32, 100);
			if (passed < tick && dice_one_in(&bench.dice, 40))
				pip_due_at(ns + passed * length / tick);
		}
		flush();
		/* Nothing of this tick is ready before the record that ends it. */
		assert_int_equal(bench.stream.reached, ns);
		put_clock(tsc += tick, ns += length, PTWHO_CLOCK_TICK);
		assert_int_equal(bench.stream.reached, ns);
	}
	check(1, false);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cycle_lasts_the_nonturbo_ratio_over_the_cbr),
		cmocka_unit_test(sleep_does_not_stretch_the_cycles_before_it),
		cmocka_unit_test(times_go_on_where_the_56_bits_of_the_tsc_wrap),
		cmocka_unit_test(mtcs_count_crystal_ticks_from_the_tma),
		cmocka_unit_test(cycles_count_from_the_last_mtc),
		cmocka_unit_test(clock_records_convert_the_tsc_between_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
