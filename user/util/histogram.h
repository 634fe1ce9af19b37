/* SPDX-License-Identifier: MIT */
/*
 * Percentiles of any number of values, to within 1.6%. Start from all zeros. Only the buckets in
 * use take memory, four bytes each, since a report may have a histogram in each of its rows.
 */
#ifndef UTIL_HISTOGRAM_H
#define UTIL_HISTOGRAM_H

#include <stddef.h>
#include <stdint.h>

struct histogram {
	uint64_t count, sum, least, most; /* these are exact */
	uint32_t *entries;		  /* sorted by bucket */
	uint32_t size, capacity;
};

/* Returns 0 or -ENOMEM. */
int histogram_add(struct histogram *histogram, uint64_t value);
void histogram_done(struct histogram *histogram);

/* The least value that @percent of all values do not exceed, or 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned int percent);

#endif /* UTIL_HISTOGRAM_H */
