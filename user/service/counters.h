/* SPDX-License-Identifier: MIT */
/*
 * Counters by name, of which only a limited number are shown as series. Each counters_settle()
 * keeps the busiest names, and adds what the others did since the last call to COUNTERS_OTHERS. So
 * every counter only grows, and nothing is left uncounted.
 */
#ifndef SERVICE_COUNTERS_H
#define SERVICE_COUNTERS_H

#include "util/map.h"

#define COUNTERS_OTHERS "(others)"

#define COUNTERS_MAX_KEY_BYTES 1024

/* A peak is shown for this many minutes, and for less than one more. */
#define PEAK_MINUTES 5

/* The largest value of each of the minutes up to .minute, as a ring. */
struct peaks {
	uint64_t minute;
	uint64_t values[PEAK_MINUTES + 1];
};

/* Its key is its labels' values, each with a NUL. They are clean, so no two keys print alike. */
struct counters_entry {
	uint64_t score;	 /* recent time, fading */
	uint64_t active; /* when it last ran */
	struct peaks peaks;
	uint64_t counters[]; /* those to show, and then as many that are not yet settled */
};

struct counters {
	struct map entries;
	size_t width;		   /* the counters of an entry */
	const char *const *others; /* the labels' values for all that have no place */
};

/* Lists of values end with NULL. Values that do not fit in @key_bytes are cut. */
void counters_init(struct counters *counters, size_t key_bytes, size_t width,
		   const char *const *others);
void counters_done(struct counters *counters);

/* @weight is how busy it was. Returns the entry, or NULL if memory ran out. */
struct counters_entry *counters_add(struct counters *counters, const char *const *values,
				    const uint64_t *amounts, uint64_t weight, uint64_t now);

void peaks_add(struct peaks *peaks, uint64_t value, uint64_t now);
uint64_t peaks_highest(const struct peaks *peaks, uint64_t now);

/*
 * Keeps at most @places entries beside COUNTERS_OTHERS, and drops names that have long been idle.
 * Returns 0 or -ENOMEM.
 */
int counters_settle(struct counters *counters, size_t places, uint64_t now);

#endif /* SERVICE_COUNTERS_H */
