/* SPDX-License-Identifier: MIT */
/* Reads a capture's records, and steps over what is cut or damaged. */
#ifndef CAPTURE_READER_H
#define CAPTURE_READER_H

#include "record/sink.h"
#include "util/io.h"

struct capture_state {
	uint32_t version;
	uint64_t chunks; /* that were read without damage */
	uint64_t lost_chunks;
	uint64_t damaged_bytes;
	bool ended; /* its last record is the end record */
};

/* 1 if the input is a capture, even one whose start is damaged; else 0 or a negative errno. */
int capture_detect(struct window *input);

/*
 * Reads from the start, or from an offset that capture_find() gave.
 * Where chunks are missing, the sink gets a gap for each CPU and a loss of sideband. Returns 0, the
 * sink's error, -EPROTONOSUPPORT for a newer version, or the error of a read.
 */
int capture_read(struct window *input, struct record_sink *sink, struct capture_state *state);

void capture_state_add(struct capture_state *sum, const struct capture_state *part);

#endif /* CAPTURE_READER_H */
