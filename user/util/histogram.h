/* SPDX-License-Identifier: MIT */
/* Quantiles of any number of values in a few KiB, to within 1.6%. Start from all zeros. */
#ifndef UTIL_HISTOGRAM_H
#define UTIL_HISTOGRAM_H

#include <stddef.h>
#include <stdint.h>

struct histogram {
	uint64_t count, sum, least, most; /* these are exact */
	uint64_t *buckets;
	size_t size, capacity;
};

/* Returns 0 or -ENOMEM. */
int histogram_add(struct histogram *histogram, uint64_t value);
void histogram_done(struct histogram *histogram);

/* The least value that @percent of all do not exceed. 0 if there is none. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned int percent);

#endif /* UTIL_HISTOGRAM_H */
