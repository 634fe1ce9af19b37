// SPDX-License-Identifier: MIT
#include "cli/history/gaps.h"

#include <string.h>

#include "util/date.h"
#include "util/util.h"

#define MAX_TOLD_GAPS 5

/* No range is finer than this, so a shorter difference is no news. */
#define RESOLUTION SECOND

static bool is_last_of_host(const struct coverage *dates, size_t index)
{
	return index + 1 == dates->count || strcmp(dates->stretches[index].boot.host,
						   dates->stretches[index + 1].boot.host) != 0;
}

static void add_gap(struct coverage *gaps, const struct boot *host, int64_t from, int64_t to)
{
	if (from < to && coverage_add(gaps, host, from, to))
		cli_need(NULL);
}

struct coverage gaps_find(const struct history_range *range)
{
	struct coverage gaps = {};
	int64_t reached = range->from;

	for (size_t i = 0; i < range->dates.count; i++) {
		const struct stretch *stretch = &range->dates.stretches[i];

		add_gap(&gaps, &stretch->boot, reached, stretch->start);
		reached = stretch->end;
		if (is_last_of_host(&range->dates, i)) {
			add_gap(&gaps, &stretch->boot, reached, range->to);
			reached = range->from;
		}
	}
	return gaps;
}

uint64_t gaps_covered(const struct history_range *range, int64_t from, int64_t to)
{
	uint64_t most = 0, of_host = 0;

	for (size_t i = 0; i < range->dates.count; i++) {
		const struct stretch *stretch = &range->dates.stretches[i];
		int64_t start = stretch->start > from ? stretch->start : from;
		int64_t end = stretch->end < to ? stretch->end : to;

		of_host += start < end ? end - start : 0;
		most = max_u64(most, of_host);
		if (is_last_of_host(&range->dates, i))
			of_host = 0;
	}
	return most;
}

const char *gaps_only_host(const struct history_range *range)
{
	const struct stretch *first = range->dates.stretches;

	return strcmp(first->boot.host, first[range->dates.count - 1].boot.host) != 0 ?
		       NULL :
		       first->boot.host;
}

static void warn_of_gaps(const struct history_range *range)
{
	struct coverage gaps = gaps_find(range);
	size_t count = 0;

	for (size_t i = 0; i < gaps.count; i++) {
		const struct stretch *gap = &gaps.stretches[i];

		if (gap->end - gap->start >= RESOLUTION && count++ < MAX_TOLD_GAPS)
			cli_warning("%s has no data from %s to %s", gap->boot.host,
				    format_date(gap->start).text, format_date(gap->end).text);
	}
	if (count > MAX_TOLD_GAPS)
		cli_warning("there are %zu gaps in all; --json lists them", count);
	coverage_done(&gaps);
}

static void warn_of_comparison(const struct answer *answer)
{
	const struct history_range *before = &answer->before;
	uint64_t now = gaps_covered(&answer->range, 0, INT64_MAX);
	uint64_t then = gaps_covered(before, 0, INT64_MAX);

	if (!then)
		cli_warning("the earlier period, from %s to %s, has no data",
			    format_date(before->from).text, format_date(before->to).text);
	else if (max_u64(now, then) - min_u64(now, then) > now / 100)
		cli_warning(
			"the earlier period has %s of data and this one %s, so the changes are partly due to that",
			format_period(then).text, format_period(now).text);
}

void gaps_warn(const struct answer *answer, const struct history_range *asked)
{
	const struct history_range *range = &answer->range;

	if (asked->from - range->from >= RESOLUTION || range->to - asked->to >= RESOLUTION)
		cli_warning(
			"finer intervals are not kept for that time, so the range is widened to %s until %s",
			format_date(range->from).text, format_date(range->to).text);
	if (answer->question->step && range->step != asked->step)
		cli_warning("finer intervals are not kept for all of that time, so the step is %s",
			    format_period(range->step).text);
	warn_of_gaps(range);
	if (answer->question->compare)
		warn_of_comparison(answer);
}
