/* SPDX-License-Identifier: MIT */
/* How far a long read has come, on standard error if that is a terminal. */
#ifndef CLI_COMMON_PROGRESS_H
#define CLI_COMMON_PROGRESS_H

#include "input/input.h"

struct progress {
	struct record_sink sink;
	struct record_sink *next;
	const struct input_state *input;
	uint64_t total;	       /* bytes in all files, or 0 if that is not known */
	uint64_t before, size; /* in the files before this one, and in this one */
	uint64_t begin;	       /* where this one begins in .fd */
	uint64_t trace_bytes;
	uint64_t due;
	int fd;
};

/* Returns the sink to read into: @next itself where there is nobody to see the progress. */
struct record_sink *progress_begin(struct progress *progress, const struct input_state *input,
				   struct record_sink *next);

/* The records now come from @fd. With several files, add their sizes to .total first. */
void progress_follow(struct progress *progress, int fd);
/* The same, for a part of the file. */
void progress_follow_range(struct progress *progress, int fd, uint64_t begin, uint64_t end);

void progress_end(struct progress *progress);

#endif /* CLI_COMMON_PROGRESS_H */
