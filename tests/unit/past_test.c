// SPDX-License-Identifier: MIT
/* Look-ups in the past of a table, against a copy of the whole table after each change. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "attrib/past.h"
#include "support/dice.h"

#define KEYS	8 /* the last never changes */
#define CHANGES 300

static struct past past;
static struct instant instants[CHANGES];
static uint64_t tables[CHANGES + 1][KEYS]; /* after that many changes; 0 for an absent key */

static const uint64_t *entry(int changes, int key)
{
	return tables[changes][key] ? &tables[changes][key] : NULL;
}

static int make_changes(void **state)
{
	struct dice dice = { 1 };
	uint64_t time = 10;

	past_init(&past, sizeof(int), sizeof(uint64_t));
	tables[0][0] = tables[0][KEYS - 1] = 999;
	for (int i = 0; i < CHANGES; i++) {
		int key = dice_below(&dice, KEYS - 1);

		/* A third of the changes have the time of the one before. */
		time += dice_below(&dice, 3);
		instants[i] = (struct instant){ time, i + 1 };
		assert_int_equal(past_save(&past, &key, entry(i, key), instants[i]), 0);
		memcpy(tables[i + 1], tables[i], sizeof(tables[i]));
		tables[i + 1][key] = tables[i][key] && dice_one_in(&dice, 3) ? 0 : i + 1;
	}
	return 0;
}

static int clear(void **state)
{
	past_clear(&past);
	return 0;
}

static void assert_sees(struct instant at, int changes)
{
	for (int key = 0; key < KEYS; key++) {
		struct viewpoint view = { at, UINT64_MAX };
		const uint64_t *value = past_find(&past, &key, &view, entry(CHANGES, key));
		int next = changes;

		assert_int_equal(value ? *value : 0, tables[changes][key]);
		while (next < CHANGES && tables[next + 1][key] == tables[changes][key])
			next++;
		assert_int_equal(view.until, next < CHANGES ? instants[next].time : UINT64_MAX);

		/* Another look-up's earlier limit stays. */
		view.until = 1;
		past_find(&past, &key, &view, NULL);
		assert_int_equal(view.until, 1);
	}
}

static void a_record_sees_its_own_change_and_no_later_one(void **state)
{
	for (int i = 0; i < CHANGES; i++)
		assert_sees(instants[i], i + 1);
}

static void a_step_sees_all_changes_of_its_time(void **state)
{
	int changes = 0;

	for (uint64_t time = 0; time < instants[CHANGES - 1].time + 3; time++) {
		while (changes < CHANGES && instants[changes].time <= time)
			changes++;
		assert_sees((struct instant){ time, STEP_RANK }, changes);
	}
}

static void without_a_viewpoint_or_a_past_the_latest_value_holds(void **state)
{
	struct viewpoint view = { {}, UINT64_MAX };
	const uint64_t latest = 5;
	const int key = 0;

	assert_ptr_equal(past_find(&past, &key, NULL, &latest), &latest);
	past_clear(&past);
	assert_ptr_equal(past_find(&past, &key, &view, &latest), &latest);
	assert_int_equal(view.until, UINT64_MAX);
}

#define PAST_TEST(test) cmocka_unit_test_setup_teardown(test, make_changes, clear)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAST_TEST(a_record_sees_its_own_change_and_no_later_one),
		PAST_TEST(a_step_sees_all_changes_of_its_time),
		PAST_TEST(without_a_viewpoint_or_a_past_the_latest_value_holds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
