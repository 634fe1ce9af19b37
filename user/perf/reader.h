/* SPDX-License-Identifier: MIT */
/* Records from a perf.data with an intel_pt event. */
#ifndef PERF_READER_H
#define PERF_READER_H

#include <limits.h>
#include <sys/stat.h>

#include "record/sink.h"
#include "util/io.h"

struct perf_state {
	const char *refusal; /* what the file is or lacks, and the remedy */
	char path[PATH_MAX]; /* from perf_read_paths(): the file that an error is about, or "" */
	bool cut;	     /* a file is truncated, or has a damaged record */
	bool per_thread;     /* its CPU numbers stand for threads */
	bool kernel_only;
	bool has_exits; /* from kvm_exit, which may be there without the wakes that steal needs */
	/* These three tell of files of a --switch-output recording that were not given. */
	bool lacks_start, lacks_middle, lacks_end;
};

bool perf_detect(const struct window *input);

/*
 * Reads the whole input before it sends the first record; a pipe is copied to a temporary file.
 * Times are TSC ticks. Returns 0, the sink's error, that of a read, or -ENOTSUP with .refusal set.
 */
int perf_read(struct window *input, struct record_sink *sink, struct perf_state *state);

/*
 * Whether @path is a perf.data, a folder from --kcore, or a folder with files from --switch-output
 * and no captures.
 */
bool perf_detect_path(const char *path);

/* Whether @path is @file, or a folder in which perf_read_paths() would read it. */
bool perf_path_includes(const char *path, struct stat file);

/* As perf_read(), for the files of one recording, named in any order or by their folder. */
int perf_read_paths(const char *const *paths, size_t count, struct record_sink *sink,
		    struct perf_state *state);

/* Whether @path is a folder from --kcore, or the file in one. If so, gives its copy of the kernel.
 */
bool perf_find_kernel(const char *path, char ret_folder[PATH_MAX]);

#endif /* PERF_READER_H */
