/* SPDX-License-Identifier: MIT */
/* Writes records as the perf.data that `perf record -a -e intel_pt//` would have made. */
#ifndef EXPORT_PERF_EXPORT_H
#define EXPORT_PERF_EXPORT_H

#include "export/perf_writer.h"
#include "record/sink.h"
#include "util/map.h"

struct perf_export {
	struct record_sink sink;
	struct perf_writer writer;
	struct map cpus;
	uint64_t trace_bytes;
	uint64_t gaps;

	/* The first and latest (TSC, CLOCK_MONOTONIC) pairs, to convert sideband times to TSC. */
	struct {
		uint64_t tsc, time;
	} first, latest;
};

/* @file must be empty and seekable. The caller checks it for write errors with ferror(). */
void perf_export_init(struct perf_export *export, FILE *file);

/* Returns 0 or -ENOMEM. */
int perf_export_finish(struct perf_export *export);
void perf_export_done(struct perf_export *export);

#endif /* EXPORT_PERF_EXPORT_H */
