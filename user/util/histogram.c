// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "util/array.h"
#include "util/histogram.h"
#include "util/util.h"

/* Each power of two has this many buckets. Below twice that, each value has its own. */
#define STEP_BITS 5
#define STEPS	  (1u << STEP_BITS)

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

int histogram_add(struct histogram *histogram, uint64_t value)
{
	size_t bucket = bucket_of(value);

	if (array_reserve(&histogram->buckets, &histogram->capacity, bucket + 1))
		return -ENOMEM;
	while (histogram->size <= bucket)
		histogram->buckets[histogram->size++] = 0;
	histogram->buckets[bucket]++;
	histogram->least = histogram->count++ ? min_u64(histogram->least, value) : value;
	histogram->most = max_u64(histogram->most, value);
	histogram->sum += value;
	return 0;
}

void histogram_done(struct histogram *histogram)
{
	free(histogram->buckets);
	*histogram = (struct histogram){};
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned int percent)
{
	uint64_t rank = max_u64((histogram->count * percent + 99) / 100, 1), seen = 0;

	for (size_t bucket = 0; bucket < histogram->size && rank < histogram->count; bucket++) {
		seen += histogram->buckets[bucket];
		if (seen >= rank)
			return min_u64(max_u64(middle_of(bucket), histogram->least),
				       histogram->most);
	}
	return histogram->most;
}
