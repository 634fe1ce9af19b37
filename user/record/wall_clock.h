/* SPDX-License-Identifier: MIT */
/*
 * The wall clock's offset from an input's own clock, over time. NTP slews both clocks alike, so the
 * offset changes only when the wall clock is set, or the host is suspended.
 */
#ifndef RECORD_WALL_CLOCK_H
#define RECORD_WALL_CLOCK_H

#include "record/sink.h"

#define WALL_CLOCK_SETTINGS 4096

/* What a clock record says of the wall clock. */
struct clock_reading {
	uint64_t time;
	int64_t offset; /* 0 if the record does not state it */
	bool continues; /* the time just before it was recorded too */
};

/* Zero-initialised, it knows no offset. */
struct wall_clock {
	struct record_sink sink; /* notes the clock records, and passes every record on */
	struct record_sink *next;
	/* The table is on the clock of the oldest boot. Records' times are this much less. */
	uint64_t base;
	size_t count;
	/* In time order. Past the limit, the newest takes the last place. */
	struct clock_setting {
		uint64_t first, last; /* the recorded time in which it was in force */
		int64_t offset;
	} settings[WALL_CLOCK_SETTINGS];
};

/* Forgets all offsets, and returns the sink for the input's records. */
struct record_sink *wall_clock_begin(struct wall_clock *clock, struct record_sink *next);

struct clock_reading clock_reading_of(const struct ptwho_record *record, const void *payload);

/* A reading that is older than the last one, or has no offset, is ignored. */
void wall_clock_note(struct wall_clock *clock, struct clock_reading reading);

/* Forgets what came after @time, so that it can be noted again. */
void wall_clock_rewind(struct wall_clock *clock, uint64_t time);

/* The offset in force at @time, or @otherwise if none is known. */
int64_t wall_clock_offset(const struct wall_clock *clock, uint64_t time, int64_t otherwise);

/* The next two need a .base of 0. Dates are in ns since 1970. */

/* Finds the first recorded time, from @earliest on, at which the wall clock showed @date. */
bool wall_clock_showed(const struct wall_clock *clock, uint64_t date, uint64_t earliest,
		       uint64_t *ret);

/*
 * The same, if there is one. Otherwise it is the time at which the wall clock passed @date, by a
 * step or while nothing was recorded. An offset must be known.
 */
uint64_t wall_clock_time(const struct wall_clock *clock, uint64_t date, uint64_t earliest);

#endif /* RECORD_WALL_CLOCK_H */
