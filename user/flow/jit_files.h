/* SPDX-License-Identifier: MIT */
/*
 * Reads the two kinds of file in which a JIT compiler lists its functions for profilers. Linux
 * describes them in tools/perf/Documentation, as jit-interface.txt and jitdump-specification.txt.
 * Any user can write such a file, so nothing in it is trusted.
 */
#ifndef FLOW_JIT_FILES_H
#define FLOW_JIT_FILES_H

#include "record/sink.h"

/* A larger file is not read at all: its later entries may replace earlier ones. */
#define MAX_JIT_FILE_BYTES (256u << 20)

struct jit_file {
	int fd;
	uint64_t size; /* to read, since the file may still grow */
	uint64_t space_id;
	/* The present on CLOCK_MONOTONIC, or 0 if the file's times are not to be used. */
	uint64_t now;
};

/*
 * Each gives @sink a PTWHO_RECORD_JIT_FUNCTION for every function, and skips what makes no sense.
 * Returns 0, the sink's error, -EFBIG, another negative errno, or for a file that is no jitdump of
 * x86 code, -ENOEXEC.
 */
int jit_read_perf_map(const struct jit_file *file, struct record_sink *sink);
int jit_read_dump(const struct jit_file *file, struct record_sink *sink);

#endif /* FLOW_JIT_FILES_H */
