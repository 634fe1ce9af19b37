// SPDX-License-Identifier: MIT
/* Sizes, durations, CPU lists and dates. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <time.h>

#include <cmocka.h>

#include "util/date.h"
#include "util/parse.h"
#include "util/util.h"

#define REFUSED UINT64_MAX
#define SECONDS NSEC_PER_SEC

struct example {
	const char *text;
	uint64_t value;
};

static void check(bool (*parse)(const char *, uint64_t *), const struct example *example)
{
	for (; example->text; example++) {
		uint64_t value = REFUSED;
		bool taken = parse(example->text, &value);

		if (value != example->value || taken != (value != REFUSED))
			fail_msg("'%s' gave %llu", example->text, (unsigned long long)value);
	}
}

static void sizes(void **state)
{
	static const struct example examples[] = {
		{ "4096", 4096 },
		{ "512M", 512 << 20 },
		{ "2GiB", 2ull << 30 },
		{ "1.5 kb", 1536 },
		{ "", REFUSED },
		{ "-1", REFUSED },
		{ "1,5G", REFUSED },
		{ "16Mx", REFUSED },
		{ "1M 2", REFUSED },
		{ "99999999T", REFUSED },
		{ NULL },
	};

	check(parse_size, examples);
}

static void durations(void **state)
{
	static const struct example examples[] = {
		{ "5", 5 * SECONDS },
		{ ".5", SECONDS / 2 },
		{ "10ms", SECONDS / 100 },
		{ "1h30m", 5400 * SECONDS },
		{ "2 minutes", 120 * SECONDS },
		{ "1m30", REFUSED },
		{ "ms", REFUSED },
		{ "1e3s", REFUSED },
		{ "999999999d", REFUSED },
		{ NULL },
	};

	check(parse_duration, examples);
}

static bool parse_first_cpus(const char *text, uint64_t *ret)
{
	struct cpu_list list;

	if (!parse_cpu_list(text, &list))
		return false;
	assert_int_equal(list.count, __builtin_popcountll(list.bits[0]));
	*ret = list.bits[0];
	return true;
}

static void cpu_lists(void **state)
{
	static const struct example examples[] = {
		{ "0-3,8", 0x10f },  { "1, 1-2", 6 },	 { "", REFUSED },
		{ "1,", REFUSED },   { "3-1", REFUSED }, { "1-", REFUSED },
		{ "8192", REFUSED }, { "1 2", REFUSED }, { NULL },
	};

	check(parse_first_cpus, examples);
}

#define NOON (1772362800 * SECONDS) /* date -d '2026-03-01 12:00 +01:00' +%s */
#define HOUR (3600 * SECONDS)

static bool parse_date_at_noon(const char *text, uint64_t *ret)
{
	struct date_choice date;

	if (!parse_date(text, NOON, &date))
		return false;
	*ret = date.first;
	return true;
}

static void dates(void **state)
{
	static const struct example examples[] = {
		{ "now", NOON },
		{ "2026-03-01 12:00", NOON },
		{ "2026/3/1 12:00:01.5", NOON + 3 * SECONDS / 2 },
		{ "2026-03-01T11:00:00Z", NOON },
		{ "2026-03-01 06:00 -0500", NOON },
		{ "2026-03-01", NOON - 12 * HOUR },
		{ "2026-04-01 12:00", NOON + 31 * 24 * HOUR - HOUR },
		{ "1 Mar 2026 2:00 pm", NOON + 2 * HOUR },
		{ "March 1, 2026 13:00", NOON + HOUR },
		{ "Mar 1 13:00", NOON + HOUR },
		{ "1 Mar 13:00", NOON + HOUR },
		{ "11:00", NOON - HOUR },
		{ "3pm", NOON + 3 * HOUR },
		{ "yesterday 12:00", NOON - 24 * HOUR },
		{ "today", NOON - 12 * HOUR },
		{ "2 hours ago", NOON - 2 * HOUR },
		{ "@1772362800", NOON },
		{ "20260301T110000Z", NOON },
		{ "20260301T120000", NOON },
		{ "Sun Mar  1 12:00:00 CET 2026", NOON },
		{ "Sun Mar  1 11:00:00 UTC 2026", NOON },
		{ "Sun Mar  1 01:00:00 PM CET 2026", NOON + HOUR },
		{ "Sat Mar  1 14:00:00 +03 2025", NOON - 365 * 24 * HOUR },
		{ "Sun  1 Mar 11:00:00 GMT 2026", NOON },
		{ "Sun 01 Mar 2026 01:00:00 PM CET", NOON + HOUR },
		{ "Sun, 01 Mar 2026 12:00:00 +0100", NOON },
		{ "Sun 2026-03-01 12:00:00 CET", NOON },
		{ "2026-10-25 02:30", 1792888200 * SECONDS },
		{ "2026-10-25 02:30 CEST", 1792888200 * SECONDS },
		{ "2026-10-25 02:30 CET", 1792888200 * SECONDS + HOUR },
		{ "Sun Mar  1 12:00:00 IST 2026", REFUSED },
		{ "2026-03-01 06:00 0500", REFUSED },
		{ "Mon 12:00", REFUSED },
		{ "2026-02-31", REFUSED },
		{ "01/03/2026", REFUSED },
		{ "01/03/26", REFUSED },
		{ "12:00 CEST", REFUSED },
		{ "25:00", REFUSED },
		{ "", REFUSED },
		{ NULL },
	};

	setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
	tzset();
	check(parse_date_at_noon, examples);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes),
		cmocka_unit_test(durations),
		cmocka_unit_test(cpu_lists),
		cmocka_unit_test(dates),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
