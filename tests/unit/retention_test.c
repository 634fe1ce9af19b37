// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "history/retention.h"
#include "util/util.h"

#define MB  1000000ull
#define NOW ((int64_t)(500000 * HOUR_NS))

struct shelf {
	struct kept_file files[200];
	size_t count;
};

/* Whole files, of which the newest holds NOW. */
static void add_files(struct shelf *shelf, enum tier tier, int count, uint64_t bytes)
{
	while (count--)
		shelf->files[shelf->count++] =
			(struct kept_file){ history_file_for(tier,
							     NOW - count * tiers[tier].file_ns),
					    tiers[tier].file_ns, bytes };
}

static void expire(struct shelf *shelf, const struct retention *retention, int64_t now)
{
	struct kept_file *file;

	while ((file = retention_victim(retention, shelf->files, shelf->count, now)))
		*file = shelf->files[--shelf->count];
}

static size_t count_files(const struct shelf *shelf, enum tier tier)
{
	size_t count = 0;

	for (size_t i = 0; i < shelf->count; i++)
		count += shelf->files[i].name.tier == tier;
	return count;
}

static void a_large_host_keeps_its_year_and_some_of_each_finer_tier(void **state)
{
	const struct retention retention = DEFAULT_RETENTION;
	struct shelf shelf = {};
	uint64_t bytes = 0;

	add_files(&shelf, TIER_SECONDS, 24, 150 * MB);
	add_files(&shelf, TIER_MINUTES, 14, 400 * MB);
	add_files(&shelf, TIER_HOURS, 58, 50 * MB);
	expire(&shelf, &retention, NOW);
	for (size_t i = 0; i < shelf.count; i++)
		bytes += shelf.files[i].bytes;
	assert_true(bytes <= retention.budget_bytes);
	assert_int_equal(count_files(&shelf, TIER_HOURS), 58);
	assert_int_equal(count_files(&shelf, TIER_MINUTES), 4);
	assert_int_equal(count_files(&shelf, TIER_SECONDS), 4);
}

static void a_clock_that_jumps_years_ahead_expires_nothing(void **state)
{
	const struct retention retention = DEFAULT_RETENTION;
	struct shelf shelf = {};

	add_files(&shelf, TIER_SECONDS, 24, MB);
	add_files(&shelf, TIER_HOURS, 58, MB);
	expire(&shelf, &retention, 2 * NOW);
	assert_int_equal(shelf.count, 24 + 58);
}

static void what_a_wrong_clock_dated_in_the_future_goes_first(void **state)
{
	const struct retention retention = DEFAULT_RETENTION;
	struct shelf shelf = {};

	add_files(&shelf, TIER_SECONDS, 25, MB);
	shelf.files[7].name = history_file_for(TIER_SECONDS, 2 * NOW);
	assert_ptr_equal(retention_victim(&retention, shelf.files, shelf.count, NOW),
			 &shelf.files[7]);
}

static void a_clock_that_is_a_day_behind_costs_no_recent_file(void **state)
{
	const struct retention retention = DEFAULT_RETENTION;
	struct shelf shelf = {};

	add_files(&shelf, TIER_MINUTES, 15, MB);
	assert_ptr_equal(retention_victim(&retention, shelf.files, shelf.count,
					  NOW - (int64_t)(24 * HOUR_NS)),
			 &shelf.files[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_large_host_keeps_its_year_and_some_of_each_finer_tier),
		cmocka_unit_test(a_clock_that_jumps_years_ahead_expires_nothing),
		cmocka_unit_test(what_a_wrong_clock_dated_in_the_future_goes_first),
		cmocka_unit_test(a_clock_that_is_a_day_behind_costs_no_recent_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
