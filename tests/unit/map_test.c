// SPDX-License-Identifier: MIT
/* The hash map against a plain array. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "support/dice.h"
#include "util/map.h"
#include "util/util.h"

#define KEYS	      3000
#define MAX_KEY_BYTES 200

struct value {
	uint64_t number; /* of its key */
	uint64_t added;	 /* counts the insertions */
};

static struct value *values[KEYS];

/* Keys differ in two bytes at @place, so a hash or a comparison that skips any would show. */
static const void *make_key(size_t place, uint16_t number)
{
	static _Alignas(8) uint8_t key[MAX_KEY_BYTES];

	memset(key, 0, sizeof(key));
	memcpy(key + place, &number, sizeof(number));
	return key;
}

static void assert_holds_the_array(const struct map *map, size_t place)
{
	size_t count = 0, visited = 0;
	struct value *value;
	uint64_t added = 0;

	for (int i = 0; i < KEYS; i++) {
		assert_ptr_equal(map_find(map, make_key(place, i)), values[i]);
		count += values[i] != NULL;
	}
	map_for_each(map, value) {
		assert_ptr_equal(value, values[value->number]);
		assert_memory_equal(map_key(map, value), make_key(place, value->number),
				    map->key_size);
		assert_true(value->added > added);
		added = value->added;
		visited++;
	}
	assert_int_equal(visited, count);
	assert_int_equal(map_count(map), count);
}

static void churn(size_t key_size, size_t place)
{
	struct map map = { .key_size = key_size, .value_size = sizeof(struct value) };
	struct dice dice = { key_size + place };

	memset(values, 0, sizeof(values));
	for (uint64_t i = 1; i <= 24000; i++) {
		uint64_t number = dice_below(&dice, KEYS);
		/* It fills and drains by turns. */
		bool adds = dice_below(&dice, 10) < (i / 6000 % 2 ? 1 : 9);
		const void *key = make_key(place, number);

		if (adds && values[number]) {
			assert_ptr_equal(map_get(&map, key), values[number]);
		} else if (adds) {
			values[number] = map_get(&map, key);
			assert_memory_equal(values[number], &(struct value){},
					    sizeof(struct value));
			*values[number] = (struct value){ number, i };
		} else if (values[number]) {
			map_remove(&map, values[number]);
			values[number] = NULL;
		}
		if (i % 2000 == 0 || i == 1)
			assert_holds_the_array(&map, place);
		if (i == 14000) {
			map_clear(&map);
			memset(values, 0, sizeof(values));
			assert_holds_the_array(&map, place);
		}
	}
	map_clear(&map);
}

static void it_holds_what_an_array_holds(void **state)
{
	static const size_t sizes[] = { 2, 4, 8, 12, 16, 21, 72, MAX_KEY_BYTES };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		churn(sizes[i], 0);
		churn(sizes[i], sizes[i] - 2);
	}
}

static int compare_numbers(const void *left, const void *right)
{
	return **(const int *const *)left - **(const int *const *)right;
}

static void a_loop_may_remove_and_the_rest_can_be_sorted(void **state)
{
	struct map map = MAP_OF(int, int);
	int *value, **sorted;
	size_t count;

	for (int key = 0; key < 1000; key++)
		*(int *)map_get(&map, &key) = key * 7 % 1000;
	map_for_each(&map, value) {
		if (*value % 2)
			map_remove(&map, value);
	}
	sorted = map_sorted(&map, compare_numbers, &count);
	assert_int_equal(count, 500);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(*sorted[i], 2 * i);
	free(sorted);
	map_clear(&map);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_holds_what_an_array_holds),
		cmocka_unit_test(a_loop_may_remove_and_the_rest_can_be_sorted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
