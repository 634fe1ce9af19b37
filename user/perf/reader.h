/* SPDX-License-Identifier: MIT */
/* Records from a perf.data with an intel_pt event. */
#ifndef PERF_READER_H
#define PERF_READER_H

#include "record/sink.h"
#include "util/io.h"

struct perf_state {
	const char *refusal; /* what the file is or lacks, and the remedy */
	bool cut;	     /* the file is truncated, or has a damaged record */
	bool per_thread;     /* its CPU numbers stand for threads */
};

bool perf_detect(const struct window *input);

/*
 * Reads the whole input before it sends the first record; a pipe is copied to a temporary file.
 * Times are TSC ticks. Returns 0, the sink's error, that of a read, or -ENOTSUP with .refusal set.
 */
int perf_read(struct window *input, struct record_sink *sink, struct perf_state *state);

#endif /* PERF_READER_H */
