// SPDX-License-Identifier: MIT
/* The queue of sideband records against a search of a plain array. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "attrib/record_queue.h"
#include "support/dice.h"

#define RECORDS	    4000
#define LARGE_BYTES 100001 /* more than one of the queue's blocks */

static struct {
	uint64_t time; /* UINT64_MAX once it is taken */
	uint32_t size;
} notes[RECORDS];
static size_t added;

static const void *payload_of(size_t number)
{
	static uint8_t bytes[LARGE_BYTES];

	for (size_t i = 0; i < notes[number].size; i++)
		bytes[i] = number + i;
	return bytes;
}

static void add(struct record_queue *queue, uint64_t time, uint32_t size)
{
	/* The record's own time must not matter. */
	const struct ptwho_record record = { size, PTWHO_RECORD_WAKE, .time = ~time,
					     .offset = added };

	notes[added].time = time;
	notes[added].size = size;
	assert_non_null(record_queue_add(queue, time, &record, payload_of(added++)));
}

static void assert_is_whole(const struct held_record *held, size_t number)
{
	assert_int_equal(held->record.offset, number);
	assert_int_equal(held->record.size, notes[number].size);
	assert_memory_equal(held->payload, payload_of(number), notes[number].size);
}

/* Takes all up to @limit. What was taken must stay valid until the release. */
static void take_until(struct record_queue *queue, uint64_t limit)
{
	static const struct held_record *taken[RECORDS];
	static size_t numbers[RECORDS];
	size_t count = 0;

	for (;; count++) {
		size_t first = 0;

		for (size_t i = 1; i < added; i++)
			first = notes[i].time < notes[first].time ? i : first;
		assert_int_equal(record_queue_time(queue), notes[first].time);
		assert_int_equal(record_queue_has(queue, limit), notes[first].time <= limit);
		if (notes[first].time > limit)
			break;
		taken[count] = record_queue_take(queue);
		assert_int_equal(taken[count]->time, notes[first].time);
		numbers[count] = first;
		notes[first].time = UINT64_MAX;
	}
	while (count--)
		assert_is_whole(taken[count], numbers[count]);
	record_queue_release(queue);
}

static void records_come_back_by_time_and_then_by_arrival(void **state)
{
	struct record_queue queue = {};
	struct dice dice = { 1 };
	uint64_t now = 100;

	for (added = 0; added < RECORDS - 20; now += 5) {
		/* As from one CPU: in order, with ties, and perhaps older than what was taken. */
		uint64_t time = now - dice_below(&dice, 50);

		for (int left = 1 + dice_below(&dice, 20); left; left--)
			add(&queue, time += dice_below(&dice, 3),
			    dice_one_in(&dice, 500) ? LARGE_BYTES : dice_below(&dice, 300));
		if (dice_one_in(&dice, 3))
			take_until(&queue, now - 40 + dice_below(&dice, 80));
	}
	take_until(&queue, UINT64_MAX - 1);
	assert_int_equal(queue.added, added);
	assert_int_equal(queue.bytes, 0);
	assert_false(record_queue_has(&queue, UINT64_MAX));
	record_queue_done(&queue);
}

static void a_record_that_waits_long_keeps_no_later_ones_in_memory(void **state)
{
	struct record_queue queue = {};
	size_t full;

	added = 0;
	add(&queue, 1000, 8);
	while (added < 1000)
		add(&queue, added, 1000);
	full = queue.bytes;
	assert_true(full >= 999 * 1000);
	take_until(&queue, 999);
	assert_in_range(queue.bytes, 1, full / 2);
	take_until(&queue, 1000);
	assert_int_equal(queue.bytes, 0);
	record_queue_done(&queue);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(records_come_back_by_time_and_then_by_arrival),
		cmocka_unit_test(a_record_that_waits_long_keeps_no_later_ones_in_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
