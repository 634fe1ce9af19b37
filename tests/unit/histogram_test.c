// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "support/dice.h"
#include "util/histogram.h"
#include "util/util.h"

static int compare(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static void percentiles_are_within_a_64th(void **state)
{
	struct histogram histogram = {};
	struct dice dice = { 1 };
	uint64_t values[1000];

	assert_int_equal(histogram_percentile(&histogram, 50), 0);
	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		values[i] = (uint64_t)dice_below(&dice, 1000) << dice_below(&dice, 54);
		assert_int_equal(histogram_add(&histogram, values[i]), 0);
	}
	qsort(values, ARRAY_SIZE(values), sizeof(*values), compare);
	for (unsigned int percent = 1; percent <= 100; percent++) {
		uint64_t exact = values[percent * 10 - 1];

		assert_in_range(histogram_percentile(&histogram, percent), exact - exact / 64,
				exact + exact / 64);
	}
	histogram_done(&histogram);
}

static void a_bucket_holds_more_values_than_one_entry_can_count(void **state)
{
	struct histogram histogram = {};

	for (unsigned int i = 0; i < 5000000; i++)
		assert_int_equal(histogram_add(&histogram, i % 100 < 98 ? 20 : i % 100 - 69), 0);
	assert_int_equal(histogram_add(&histogram, UINT64_MAX), 0);
	assert_int_equal(histogram_percentile(&histogram, 97), 20);
	assert_int_equal(histogram_percentile(&histogram, 98), 29);
	assert_int_equal(histogram_percentile(&histogram, 99), 30);
	assert_int_equal(histogram_percentile(&histogram, 100), UINT64_MAX);
	histogram_done(&histogram);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(percentiles_are_within_a_64th),
		cmocka_unit_test(a_bucket_holds_more_values_than_one_entry_can_count),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
