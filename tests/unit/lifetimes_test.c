// SPDX-License-Identifier: MIT
/* The rules of a name's lifetime, against a made-up guest that reuses a few roots as fast as it
 * can. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "introspect/lifetimes.h"
#include "support/dice.h"

#define ROOTS	 6
#define VCPUS	 2
#define TICKS	 4000
#define PERIOD	 40 /* between two publications */
#define LAG	 100
#define FIRST_ID 2 /* it has root 0, and never ends */

struct vcpu {
	unsigned int root;
	uint64_t last_exit;
	struct guest_sample held[PERIOD];
	unsigned int held_count, serial;
};

static struct {
	struct dice dice;
	uint64_t counter;
	uint64_t owner[TICKS + 1][ROOTS]; /* an id, which is also the pid; 0 while it is free */
	uint64_t named[TICKS + 1][ROOTS];
	struct vcpu vcpus[VCPUS];
	struct lifetimes lifetimes;
} guest;

static struct guest_sample sample_of(uint64_t time, unsigned int root)
{
	uint64_t id = guest.owner[time][root];

	return (struct guest_sample){ time, .last_mm_id = guest.counter,
				      .space = { (root + 1) << 13, id }, .pid = id,
				      .flags = SAMPLE_OWNS_MM };
}

/* One thing happens in a tick: a birth, a death, a switch or an exit. */
static void play_tick(uint64_t time, unsigned int loss)
{
	unsigned int root = dice_below(&guest.dice, ROOTS), number = dice_below(&guest.dice, VCPUS);
	struct vcpu *vcpu = &guest.vcpus[number];
	uint64_t *owner = guest.owner[time];
	struct guest_sample sample;

	memcpy(owner, guest.owner[time - 1], sizeof(guest.owner[0]));
	if (!owner[root]) {
		owner[root] = ++guest.counter;
	} else if (dice_one_in(&guest.dice, 2)) {
		vcpu->root = root;
	} else if (dice_one_in(&guest.dice, 2)) {
		if (root && guest.vcpus[0].root != root && guest.vcpus[1].root != root)
			owner[root] = 0;
	} else {
		sample = sample_of(time, vcpu->root);
		sample.entered = vcpu->last_exit + 1;
		sample.previous = vcpu->last_exit;
		sample.vcpu = number;
		sample.serial = vcpu->serial++;
		vcpu->last_exit = time;
		if (dice_below(&guest.dice, 100) >= loss)
			vcpu->held[vcpu->held_count++] = sample;
	}
}

static void note_findings(uint64_t from, uint64_t until)
{
	const struct finding *finding = guest.lifetimes.findings.list;
	const struct finding *end = finding + guest.lifetimes.findings.count;

	for (uint64_t time = from + 1; time <= until; time++) {
		memcpy(guest.named[time], guest.named[time - 1], sizeof(guest.named[0]));
		for (; finding != end && finding->time == time; finding++) {
			unsigned int root = (finding->space.space.root >> 13) - 1;
			uint64_t id = finding->space.pid, *named = &guest.named[time][root];

			if (finding->type == PTWHO_RECORD_GUEST_SPACE)
				*named = id;
			else if (finding->type == PTWHO_RECORD_GUEST_SPACE_END)
				*named = *named == id ? 0 : *named;
			else if (finding->stay.flags & PTWHO_STAY_AT_EXIT)
				assert_int_equal(guest.owner[finding->stay.exited][root], id);
			else
				assert_int_equal(guest.owner[time - 1][root], id);
		}
	}
	assert_ptr_equal(finding, end);
	guest.lifetimes.findings.count = 0;
}

/* As the reader does: one vCPU's samples after the other's, and then the list of tasks. */
static void settle(uint64_t time, bool walks)
{
	uint64_t from = guest.lifetimes.published;

	for (struct vcpu *vcpu = guest.vcpus; vcpu < guest.vcpus + VCPUS; vcpu++) {
		for (unsigned int i = 0; i < vcpu->held_count; i++)
			lifetimes_sample(&guest.lifetimes, &vcpu->held[i]);
		vcpu->held_count = 0;
	}
	births_count(&guest.lifetimes.births, guest.counter, time, time);
	for (unsigned int root = 0; root < ROOTS && walks; root++) {
		struct guest_sample process = sample_of(time, root);

		lifetimes_see(&guest.lifetimes, &process);
	}
	if (time <= LAG)
		return;
	assert_int_equal(lifetimes_publish(&guest.lifetimes, time - LAG), 0);
	findings_sort(&guest.lifetimes.findings);
	note_findings(from, time - LAG);
}

/* Returns how many ticks of short-lived spaces have a name. */
static size_t play(uint64_t seed, unsigned int loss, bool walks)
{
	size_t named = 0;

	memset(&guest, 0, sizeof(guest));
	guest.dice.state = seed;
	guest.counter = guest.owner[0][0] = FIRST_ID;
	lifetimes_init(&guest.lifetimes, false);
	for (uint64_t time = 1; time <= TICKS; time++) {
		play_tick(time, loss);
		if (time % PERIOD == 0)
			settle(time, walks);
	}
	for (uint64_t time = PERIOD; time <= TICKS - LAG; time++) {
		for (unsigned int root = 0; root < ROOTS; root++) {
			if (guest.named[time][root] && guest.owner[time][root])
				assert_int_equal(guest.named[time][root], guest.owner[time][root]);
			named += root && guest.named[time][root];
		}
		if (walks)
			assert_int_equal(guest.named[time][0], FIRST_ID);
	}
	lifetimes_done(&guest.lifetimes);
	return named;
}

static void no_name_is_wrong_and_a_lasting_process_keeps_its_own(void **state)
{
	for (uint64_t seed = 0; seed < 50; seed++)
		assert_true(play(seed, 0, true) > 0);
}

static void lost_samples_and_missed_walks_make_no_name_wrong(void **state)
{
	for (uint64_t seed = 0; seed < 50; seed++)
		assert_true(play(seed, seed, seed % 2) > 0);
}

static void a_counter_that_goes_back_is_noticed_but_a_late_sample_is_not_that(void **state)
{
	static struct births births;

	births_count(&births, 10, 1000, 1000);
	births_count(&births, 12, 50000000, 50000000);
	births_count(&births, 11, 40000000, 40000000);
	assert_false(births.went_back);
	births_count(&births, 11, 60000000, 60000000);
	assert_true(births.went_back);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_name_is_wrong_and_a_lasting_process_keeps_its_own),
		cmocka_unit_test(lost_samples_and_missed_walks_make_no_name_wrong),
		cmocka_unit_test(a_counter_that_goes_back_is_noticed_but_a_late_sample_is_not_that),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
