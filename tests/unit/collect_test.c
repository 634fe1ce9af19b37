// SPDX-License-Identifier: MIT
/* What a replay cannot show: when the collector asks for a cut, and which names keep a series. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "record/dump_pace.h"
#include "service/collector.h"
#include "util/util.h"

#define KIB 1024ull

static void put(struct collector *collector, uint16_t type, uint64_t time, size_t size)
{
	static const uint8_t zeros[64 * KIB];
	struct ptwho_record record = { size, type, .time = time };

	assert_int_equal(record_put(collector_sink(collector), &record, zeros), 0);
}

static void refuse_notice(const struct notice *notice)
{
	fail_msg("notice %d", notice->kind);
}

/* Parts of 64 KiB or 2 s. */
static int set_up(void **state)
{
	const struct collector_config config = {
		.recorder = { 512 * KIB, 16 * NSEC_PER_SEC },
		.metrics.interval_ns = NSEC_PER_SEC,
		.backlog_bytes = 4096 * KIB,
	};

	return collector_new(&config, COLLECTOR_PATIENT, refuse_notice, (struct collector **)state);
}

static int tear_down(void **state)
{
	int err = collector_finish(*state, INT64_MAX);

	collector_free(*state);
	return err;
}

static void begin_part(struct collector *collector, uint64_t time, size_t state_bytes)
{
	put(collector, PTWHO_RECORD_HOST, time, 0);
	put(collector, PTWHO_RECORD_VDSO, time, state_bytes);
	put(collector, PTWHO_RECORD_CLOCK, time, 0);
	assert_false(collector_wants_cut(collector, 0));
}

static void a_part_ends_at_an_eighth_of_the_recorders_time(void **state)
{
	begin_part(*state, NSEC_PER_SEC, 0);
	put(*state, PTWHO_RECORD_CLOCK, 3 * NSEC_PER_SEC - 1, 0);
	assert_false(collector_wants_cut(*state, 0));
	put(*state, PTWHO_RECORD_CLOCK, 3 * NSEC_PER_SEC, 0);
	assert_true(collector_wants_cut(*state, 0));
	begin_part(*state, 3 * NSEC_PER_SEC, 0);
}

static void or_of_its_size_unless_that_is_mostly_restating(void **state)
{
	begin_part(*state, 1, 0);
	put(*state, PTWHO_RECORD_TRACE, 1, 63 * KIB);
	assert_false(collector_wants_cut(*state, 0));
	put(*state, PTWHO_RECORD_TRACE, 1, KIB);
	assert_true(collector_wants_cut(*state, 0));

	begin_part(*state, 2, 60 * KIB);
	put(*state, PTWHO_RECORD_TRACE, 2, 59 * KIB);
	assert_false(collector_wants_cut(*state, 0));
	put(*state, PTWHO_RECORD_TRACE, 2, 2 * KIB);
	assert_true(collector_wants_cut(*state, 0));
}

/* The share of the time that dumps of 10 ms take, where @kib of records come each millisecond. */
static double share_of_dumps(struct collector *collector, uint64_t kib, uint64_t *ret_largest_part)
{
	struct dump_cost dump = { NSEC_PER_SEC, 10 * NSEC_PER_MSEC };
	uint64_t now = dump.began, bytes = 0;
	unsigned int cuts = 0;

	*ret_largest_part = 0;
	begin_part(collector, now, 0);
	while (cuts < 10) {
		now += NSEC_PER_MSEC;
		put(collector, PTWHO_RECORD_VDSO, now, kib * KIB - sizeof(struct ptwho_record));
		bytes += kib * KIB;
		if (!collector_wants_cut(collector, dump_share(&dump, now)))
			continue;
		*ret_largest_part = max_u64(*ret_largest_part, bytes);
		begin_part(collector, now, 0);
		dump.began = now;
		bytes = 0;
		cuts++;
	}
	return (double)(cuts * dump.cpu_ns) / (double)(now - NSEC_PER_SEC);
}

static void costly_dumps_make_parts_longer(void **state)
{
	uint64_t largest;

	assert_true(share_of_dumps(*state, 1, &largest) <= 0.05);
	assert_in_range(largest, 64 * KIB, 256 * KIB);

	/* Two parts have to fit the recorder, and for that dumps may take a quarter of the time. */
	assert_true(share_of_dumps(*state, 4, &largest) <= 0.25);
	assert_in_range(largest, 64 * KIB, 256 * KIB);

	/* Beyond that, a part holds what comes in the time of four dumps. */
	assert_true(share_of_dumps(*state, 32, &largest) <= 0.25);
	assert_in_range(largest, 256 * KIB, 40 * (32 * KIB));
}

static void run_for(struct counters *counters, const char *vm, uint64_t time, uint64_t now)
{
	assert_non_null(counters_add(counters, (const char *[]){ vm, NULL }, &time, time, now));
}

struct name {
	char text[16];
};

/* -1 if it has no series. */
static int64_t shown(const struct counters *counters, struct name key)
{
	const struct counters_entry *entry = map_find(&counters->entries, &key);

	return entry ? (int64_t)entry->counters[0] : -1;
}

#define SHOWN(vm) shown(&counters, (struct name){ vm })

static void only_a_much_busier_name_takes_a_place(void **state)
{
	static const char *const others[] = { COUNTERS_OTHERS, NULL };
	struct counters counters;

	counters_init(&counters, sizeof(struct name), 1, others);
	for (int period = 0; period < 50; period++) {
		run_for(&counters, "old", 1000, 0);
		run_for(&counters, "rival", period < 25 ? 0 : 4000, 0);
		assert_int_equal(counters_settle(&counters, 1, 0), 0);
	}
	assert_int_equal(SHOWN("old"), 50000);
	assert_int_equal(SHOWN("rival"), -1);
	assert_int_equal(SHOWN(COUNTERS_OTHERS), 100000);

	run_for(&counters, "old", 1000, 0);
	run_for(&counters, "rival", 9000, 0);
	assert_int_equal(counters_settle(&counters, 1, 0), 0);
	assert_int_equal(SHOWN("old"), -1);
	assert_int_equal(SHOWN("rival"), 9000);
	assert_int_equal(SHOWN(COUNTERS_OTHERS), 101000);

	assert_int_equal(counters_settle(&counters, 1, 3600 * NSEC_PER_SEC), 0);
	assert_int_equal(SHOWN("rival"), -1);
	counters_done(&counters);
}

static void a_peak_shows_for_five_minutes_and_not_for_six(void **state)
{
	const uint64_t minute = 60 * NSEC_PER_SEC;

	for (uint64_t start = 0; start < 7 * minute; start += 7 * NSEC_PER_SEC) {
		struct peaks peaks = {};

		peaks_add(&peaks, 9, start);
		peaks_add(&peaks, 4, start + 2 * minute);
		assert_int_equal(peaks_highest(&peaks, start + 5 * minute), 9);
		assert_int_equal(peaks_highest(&peaks, start + 6 * minute), 4);
		assert_int_equal(peaks_highest(&peaks, start + 8 * minute), 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_part_ends_at_an_eighth_of_the_recorders_time,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(or_of_its_size_unless_that_is_mostly_restating,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(costly_dumps_make_parts_longer, set_up, tear_down),
		cmocka_unit_test(only_a_much_busier_name_takes_a_place),
		cmocka_unit_test(a_peak_shows_for_five_minutes_and_not_for_six),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
