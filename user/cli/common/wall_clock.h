/* SPDX-License-Identifier: MIT */
/*
 * The wall clock's offset from an input's own clock. Each part of a recording measures it anew, a
 * few ns apart. --from turns a date into a time by the offset at the head of the file that holds
 * it, so dates are printed by that one too.
 */
#ifndef CLI_COMMON_WALL_CLOCK_H
#define CLI_COMMON_WALL_CLOCK_H

#include "record/sink.h"

#define WALL_CLOCK_FILES 4096

struct wall_clock {
	struct record_sink sink; /* passes every record on */
	struct record_sink *next;
	bool is_new_file;
	uint64_t newest; /* where files overlap, the earlier one holds the time */
	size_t count;
	/* Past the limit, the newest file takes the last place. */
	struct file_offset {
		uint64_t since;
		int64_t offset;
	} files[WALL_CLOCK_FILES];
};

/* Returns the sink for the input's records. */
struct record_sink *wall_clock_begin(struct wall_clock *clock, struct record_sink *next);

/* Another file of a series follows, whose first record is @head. */
void wall_clock_next_file(struct wall_clock *clock, const struct ptwho_host *head);

/* @otherwise is for a live trace, which has no file. */
int64_t wall_clock_offset(const struct wall_clock *clock, uint64_t time, int64_t otherwise);

#endif /* CLI_COMMON_WALL_CLOCK_H */
