// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "util/histogram.h"
#include "util/util.h"

/* Each power of two has this many buckets. Values below 2 * STEPS each have their own. */
#define STEP_BITS 5
#define STEPS	  (1u << STEP_BITS)

/*
 * An entry has a bucket's number in its high 11 bits, and a count in the rest. When the count is
 * full, the bucket gets another entry in front of it.
 */
#define COUNT_BITS 21
#define MAX_COUNT  ((1u << COUNT_BITS) - 1)

_Static_assert((65 - STEP_BITS) * STEPS <= 1u << (32 - COUNT_BITS), "each bucket has a number");

static size_t bucket_of(uint64_t value)
{
	unsigned int shift = 63 - __builtin_clzll(value | STEPS) - STEP_BITS;

	return (size_t)shift * STEPS + (value >> shift);
}

static uint64_t middle_of(size_t bucket)
{
	size_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;

	return ((bucket - shift * STEPS) << shift) + (1ull << shift) / 2;
}

/* The index of the bucket's first entry, or of where that belongs. */
static size_t find_entry(const struct histogram *histogram, uint32_t bucket)
{
	size_t low = 0, high = histogram->size;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (histogram->entries[middle] >> COUNT_BITS < bucket)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int insert_entry(struct histogram *histogram, size_t at, uint32_t bucket)
{
	uint32_t *entries = histogram->entries;

	if (histogram->size == histogram->capacity) {
		uint32_t capacity = histogram->capacity + histogram->capacity / 4 + 6;

		entries = reallocarray(entries, capacity, sizeof(*entries));
		if (!entries)
			return -ENOMEM;
		histogram->entries = entries;
		histogram->capacity = capacity;
	}
	memmove(entries + at + 1, entries + at, (histogram->size++ - at) * sizeof(*entries));
	entries[at] = bucket << COUNT_BITS;
	return 0;
}

int histogram_add(struct histogram *histogram, uint64_t value)
{
	uint32_t bucket = bucket_of(value);
	size_t at = find_entry(histogram, bucket);
	bool has_room =
		at < histogram->size && histogram->entries[at] < (bucket << COUNT_BITS | MAX_COUNT);

	if (!has_room && insert_entry(histogram, at, bucket))
		return -ENOMEM;
	histogram->entries[at]++;
	histogram->least = histogram->count++ ? min_u64(histogram->least, value) : value;
	histogram->most = max_u64(histogram->most, value);
	histogram->sum += value;
	return 0;
}

void histogram_done(struct histogram *histogram)
{
	free(histogram->entries);
	*histogram = (struct histogram){};
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned int percent)
{
	uint64_t rank = max_u64((histogram->count * percent + 99) / 100, 1), seen = 0;

	for (size_t i = 0; i < histogram->size && rank < histogram->count; i++) {
		size_t bucket = histogram->entries[i] >> COUNT_BITS;

		seen += histogram->entries[i] & MAX_COUNT;
		if (seen >= rank)
			return min_u64(max_u64(middle_of(bucket), histogram->least),
				       histogram->most);
	}
	return histogram->most;
}
