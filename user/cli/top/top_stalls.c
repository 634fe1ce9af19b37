// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "cli/common/cli.h"
#include "cli/top/top_stalls.h"
#include "record/host_time.h"
#include "util/array.h"
#include "util/util.h"

#define KIND_SCREEN   100 /* a narrower one leaves the kind to the culprit's words */
#define STALLED_WIDTH 28

static int compare_latest_first(const void *left, const void *right)
{
	const struct stall *a = left, *b = right;

	if (a->start != b->start)
		return a->start > b->start ? -1 : 1;
	return a->tid - b->tid;
}

static int compare_longest_first(const void *left, const void *right)
{
	if (stall_length(left) != stall_length(right))
		return stall_length(left) > stall_length(right) ? -1 : 1;
	return compare_latest_first(left, right);
}

void top_stalls_sort(struct top_stalls *recent, bool by_length)
{
	if (recent->count)
		qsort(recent->stalls, recent->count, sizeof(*recent->stalls),
		      by_length ? compare_longest_first : compare_latest_first);
}

void top_stalls_add(struct top_stalls *recent, const struct view *view)
{
	uint64_t now = host_time_to_ns(&view->host, view->sums.end);
	size_t kept = 0;

	for (size_t i = 0; i < recent->count; i++) {
		if (now - recent->stalls[i].end < TOP_RECENT_MINUTES * 60ull * NSEC_PER_SEC)
			recent->stalls[kept++] = recent->stalls[i];
	}
	if (array_reserve(&recent->stalls, &recent->capacity, kept + view->stall_count))
		cli_need(NULL);
	for (size_t i = 0; i < view->stall_count; i++) {
		struct stall stall = stall_in_ns(&view->stalls[i], &view->host);

		if (stall_length(&stall) >= TOP_LEAST_STALL_MS * NSEC_PER_MSEC)
			recent->stalls[kept++] = stall;
	}
	recent->count = kept;
	top_stalls_sort(recent, true);
	recent->count = min_u64(kept, TOP_RECENT_STALLS);
}

static struct top_text join(const char *when, const char *length, const char *kind,
			    const char *stalled, const char *culprit, int width)
{
	struct top_text out;
	int used = snprintf(out.text, sizeof(out.text), "%s %10s  ", when, length);

	if (width == TOP_ANY_WIDTH || width >= KIND_SCREEN)
		used += snprintf(out.text + used, sizeof(out.text) - used, "%-9s  ", kind);
	top_add_name(&out, stalled, width ? (width - used) * 3 / 8 : STALLED_WIDTH, width);
	top_add_name(&out, "", 2, false);
	top_end_with(&out, culprit, width);
	return out;
}

struct top_text top_format_stall_columns(const char *when, int width)
{
	return join(when, "LENGTH", "KIND", "STALLED", "CULPRIT", width);
}

struct top_text top_format_stall(const struct stall *stall, const char *when, int width)
{
	char length[sizeof(struct short_text) + 1];

	snprintf(length, sizeof(length), "%s%s", stall->flags & STALL_PARTIAL ? ">" : "",
		 format_duration(stall_length(stall)).text);
	return join(when, length, stall_kind_name(stall_kind(stall)),
		    label_vcpu_of_vm(&stall->who).text, label_culprit(stall).text, width);
}

struct top_text top_describe_stall(const struct stall *stall)
{
	return top_clean(describe_stall(stall).text);
}
