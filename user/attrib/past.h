/* SPDX-License-Identifier: MIT */
/*
 * Gives a table's entries lifetimes. The tables of owners are brought to the end of an epoch before
 * any CPU is attributed, so each keeps the values that it replaced during the epoch. A look-up at
 * an earlier moment then gets the value of that moment.
 */
#ifndef ATTRIB_PAST_H
#define ATTRIB_PAST_H

#include <stdbool.h>
#include <stdint.h>

#include "util/map.h"

/* A place in the order in which records and steps take effect. */
struct instant {
	uint64_t time;
	uint64_t rank; /* orders the records of one time. Steps come after all of them */
};

#define STEP_RANK UINT64_MAX

static inline bool instant_is_after(struct instant a, struct instant b)
{
	return a.time != b.time ? a.time > b.time : a.rank > b.rank;
}

/* When a look-up is made, and until when its answer holds. */
struct viewpoint {
	struct instant at;
	uint64_t until; /* each look-up lowers this to the time of its entry's next change */
};

struct past {
	struct map keys; /* to a list of earlier values, oldest first */
	size_t value_size;
};

void past_init(struct past *past, size_t key_size, size_t value_size);
void past_clear(struct past *past);

/* @key is about to change @at. @value is what it was, or NULL if absent. Returns 0 or -ENOMEM. */
int past_save(struct past *past, const void *key, const void *value, struct instant at);

const void *past_search(const struct past *past, const void *key, struct viewpoint *view,
			const void *latest);

/* The value of @key from @view, or NULL. @latest is the table's, and the answer with no @view. */
static inline const void *past_find(const struct past *past, const void *key,
				    struct viewpoint *view, const void *latest)
{
	return view && map_count(&past->keys) ? past_search(past, key, view, latest) : latest;
}

#endif /* ATTRIB_PAST_H */
