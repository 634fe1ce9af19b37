// SPDX-License-Identifier: MIT
/* What an analysis does after an error in the middle of an epoch. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "attrib/analysis.h"

static int records_heard;

static int fail_once(struct listener *listener, const struct ptwho_record *record,
		     const void *payload)
{
	return records_heard++ ? 0 : -ENOMEM;
}

/* The CPUs have missed the epoch's switches, so any later span might go to the wrong thread. */
static void a_failed_epoch_fails_every_later_call(void **state)
{
	struct listener listener = { .record = fail_once, .sums = true };
	struct ptwho_record record = { .type = PTWHO_RECORD_SWITCH };
	struct analysis *analysis;

	assert_int_equal(analysis_new(&analysis), 0);
	analysis_listen(analysis, &listener);
	for (record.time = 1; record.time <= 2; record.time++)
		assert_int_equal(record_put(analysis_sink(analysis), &record, ""), 0);

	assert_int_equal(analysis_finish(analysis), -ENOMEM);
	assert_int_equal(analysis_cut(analysis), -ENOMEM);
	assert_int_equal(analysis_finish(analysis), -ENOMEM);
	assert_int_equal(records_heard, 1);
	analysis_free(analysis);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_failed_epoch_fails_every_later_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
