/* SPDX-License-Identifier: MIT */
/* Finds the captures that make up a series, and puts them in time order on one clock. */
#ifndef INPUT_MEMBERS_H
#define INPUT_MEMBERS_H

#include <time.h>

#include "capture/index.h"
#include "input/series.h"

struct member {
	char *path;
	struct capture_extent extent;
	bool is_stdin;
	bool listed; /* found in a directory, so a collector may be writing or deleting it */
	time_t changed;
	int64_t boot_offset; /* the wall clock's last offset in its boot */
	uint64_t boot_date;  /* by that offset, when the boot's first member begins */
	uint64_t shift;	     /* added to its times, it gives those on the oldest boot's clock */
};

/* Set the first two, and zero the rest. */
struct members {
	struct series_observer *observer;
	struct input_state *state;
	struct member *at;
	size_t count, capacity;
};

/* Returns 0 if there is at least one, or else a negative errno, after telling the observer. */
int members_find(struct members *members, const char *const *paths, size_t count);
void members_done(struct members *members);

/* These tell the observer. The first returns the failure's error, and the second 0. */
int members_fail(const struct members *members, struct series_failure failure);
int members_skip(const struct members *members, const char *path, enum series_skip why);

/* Returns a descriptor or a negative errno. */
int member_open(const struct member *member);

/* Whether it changed so recently that it is still being written, rather than cut short. */
bool member_is_growing(const struct member *member);

static inline uint64_t member_first(const struct member *member)
{
	return member->extent.first_clock.time + member->shift;
}

static inline uint64_t member_last(const struct member *member)
{
	return member->extent.last + member->shift;
}

#endif /* INPUT_MEMBERS_H */
