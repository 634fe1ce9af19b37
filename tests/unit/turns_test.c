// SPDX-License-Identifier: MIT
/* Who is given a run that an interrupt ends in the guest's idle loop. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "introspect/turns.h"
#include "util/util.h"

#define RUN_NS	      NSEC_PER_MSEC
#define HALTS_AT_BOOT 7

static struct turns turns;
static struct guest_sample latest;

/* The vCPU halts if @halts, and then has a run that an interrupt ends in the idle loop. */
static void run(bool halts, uint32_t flags)
{
	latest.halts += halts;
	latest.serial++;
	latest.previous = latest.entered = latest.time;
	latest.time += RUN_NS;
	latest.flags = SAMPLE_KERNEL | SAMPLE_INTERRUPTED | flags;
	assert_int_equal(turns_sample(&turns, &latest), 0);
}

static void stay_in_idle_task(bool halts)
{
	run(halts, SAMPLE_UNSWITCHED);
}

static bool idle_has_latest_run(void)
{
	struct findings found = {};
	bool takes;

	assert_int_equal(turns_publish(&turns, latest.time, &found), 0);
	assert_true(found.count > 0);
	takes = found.list[found.count - 1].change.next.flags & PTWHO_THREAD_KERNEL;
	free(found.list);
	return takes;
}

/* Whether the idle loop is given a run in which some other task has run too. */
static bool idle_takes_shared_run(bool halts)
{
	run(halts, 0);
	return idle_has_latest_run();
}

static int begin(void **state)
{
	turns_init(&turns, NULL);
	latest = (struct guest_sample){ .time = 10 * NSEC_PER_SEC, .halts = HALTS_AT_BOOT };
	run(false, 0);
	return 0;
}

static int end(void **state)
{
	turns_done(&turns);
	return 0;
}

static void an_idle_loop_that_stays_takes_the_run(void **state)
{
	stay_in_idle_task(true);
	assert_true(idle_has_latest_run());
}

static void a_new_address_space_shows_a_switch_that_the_count_hides(void **state)
{
	latest.space.id++;
	run(true, SAMPLE_UNSWITCHED);
	assert_false(idle_has_latest_run());
}

static void an_idle_loop_that_polls_takes_the_run(void **state)
{
	stay_in_idle_task(false);
	assert_true(idle_takes_shared_run(false));
}

static void a_halt_before_a_long_run_shows_that_it_does_not_poll(void **state)
{
	stay_in_idle_task(true);
	assert_false(idle_takes_shared_run(false));
}

static void a_halt_after_a_long_run_shows_that_it_does_not_poll(void **state)
{
	stay_in_idle_task(false);
	assert_false(idle_takes_shared_run(true));
}

static void it_polls_again_a_second_after_its_last_halt(void **state)
{
	stay_in_idle_task(true);
	for (uint64_t passed = 0; passed < NSEC_PER_SEC; passed += RUN_NS)
		stay_in_idle_task(false);
	assert_true(idle_takes_shared_run(false));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_idle_loop_that_stays_takes_the_run),
		TEST(a_new_address_space_shows_a_switch_that_the_count_hides),
		TEST(an_idle_loop_that_polls_takes_the_run),
		TEST(a_halt_before_a_long_run_shows_that_it_does_not_poll),
		TEST(a_halt_after_a_long_run_shows_that_it_does_not_poll),
		TEST(it_polls_again_a_second_after_its_last_halt),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
