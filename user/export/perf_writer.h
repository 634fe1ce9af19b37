/* SPDX-License-Identifier: MIT */
/* Lays out a perf.data with two events on every CPU: intel_pt, and a dummy one for the sideband. */
#ifndef EXPORT_PERF_WRITER_H
#define EXPORT_PERF_WRITER_H

#include <stdio.h>

#include <ptwho/record.h>

#include "perf/format.h"

#define PERF_PADDED(size) (((size) + 7) & ~7ull)

#define PERF_TRACE_ID	 1
#define PERF_SIDEBAND_ID 2

/* The caller checks .file for write errors with ferror(). */
struct perf_writer {
	FILE *file;
	struct ptwho_host host; /* the caller fills in these two */
	struct ptwho_cpu setup;
	uint64_t time_zero;
	uint64_t offset;
	uint32_t cpu_count;
	struct perf_section *index; /* of the trace records */
	size_t index_count, index_room;
};

/* Who ran when a record was made, and where. */
struct perf_origin {
	struct perf_ids ids;
	uint64_t time;
	uint32_t cpu;
};

void perf_writer_init(struct perf_writer *writer, FILE *file);

/*
 * Converts a TSC to perf's time, in ns. That is 0 at TSC 0, until perf_writer_align() shifts it to
 * be @time at @tsc.
 */
uint64_t perf_writer_time(const struct perf_writer *writer, uint64_t tsc);
void perf_writer_align(struct perf_writer *writer, uint64_t tsc, uint64_t time);

void perf_write_event(struct perf_writer *writer, uint32_t type, uint16_t misc,
		      const struct perf_origin *origin, const void *body, size_t size);

/* @bytes must end with a whole packet, since PADs are appended. Returns 0 or -ENOMEM. */
int perf_write_trace(struct perf_writer *writer, uint32_t cpu, uint64_t offset, uint64_t tsc,
		     const void *bytes, size_t size);

/* Writes the features, and goes back to write the header. */
void perf_writer_finish(struct perf_writer *writer);
void perf_writer_done(struct perf_writer *writer);

#endif /* EXPORT_PERF_WRITER_H */
