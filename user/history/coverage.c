// SPDX-License-Identifier: MIT
#include "history/coverage.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"

static bool is_of_boot(const struct coverage *coverage, size_t index, const struct boot *boot)
{
	return index < coverage->count &&
	       !memcmp(&coverage->stretches[index].boot, boot, sizeof(*boot));
}

/* The index of the first stretch of @boot that ends at or after @time, or where one would go. */
static size_t search(const struct coverage *coverage, const struct boot *boot, int64_t time)
{
	size_t low = 0, high = coverage->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		const struct stretch *stretch = &coverage->stretches[middle];
		int order = memcmp(&stretch->boot, boot, sizeof(*boot));

		if (order < 0 || (!order && stretch->end < time))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int coverage_add(struct coverage *coverage, const struct boot *boot, int64_t start, int64_t end)
{
	size_t first = search(coverage, boot, start), after = first;
	struct stretch joined = { *boot, start, end };

	if (array_reserve(&coverage->stretches, &coverage->capacity, coverage->count + 1))
		return -ENOMEM;
	for (; is_of_boot(coverage, after, boot) && coverage->stretches[after].start <= end;
	     after++) {
		const struct stretch *touched = &coverage->stretches[after];

		if (touched->start < joined.start)
			joined.start = touched->start;
		if (touched->end > joined.end)
			joined.end = touched->end;
	}
	memmove(&coverage->stretches[first + 1], &coverage->stretches[after],
		(coverage->count - after) * sizeof(joined));
	coverage->stretches[first] = joined;
	coverage->count = coverage->count + 1 - (after - first);
	return 0;
}

void coverage_done(struct coverage *coverage)
{
	free(coverage->stretches);
	*coverage = (struct coverage){};
}

const struct stretch *coverage_find(const struct coverage *coverage, const struct boot *boot,
				    int64_t time)
{
	size_t index = search(coverage, boot, time + 1);

	return is_of_boot(coverage, index, boot) ? &coverage->stretches[index] : NULL;
}

bool coverage_has_any(const struct coverage *coverage, const struct interval *interval)
{
	const struct stretch *stretch = coverage_find(coverage, &interval->boot, interval->start);

	return stretch && stretch->start < interval->end;
}

bool coverage_has_all(const struct coverage *coverage, const struct interval *interval)
{
	const struct stretch *stretch = coverage_find(coverage, &interval->boot, interval->start);

	return stretch && stretch->start <= interval->start && stretch->end >= interval->end;
}
