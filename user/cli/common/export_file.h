/* SPDX-License-Identifier: MIT */
/* An output file with mode 0600, which replaces an older file only once it is complete. */
#ifndef CLI_COMMON_EXPORT_FILE_H
#define CLI_COMMON_EXPORT_FILE_H

#include <stdbool.h>
#include <stdio.h>

#include "cli/common/input.h"

#define EXPORT_SEEKS  (1u << 0)
#define EXPORT_BINARY (1u << 1)
#define EXPORT_PERF   (1u << 2) /* so it may replace another perf.data */

struct export_file {
	FILE *stream;
	const char *name; /* in messages */
	bool is_stdout;
	uint64_t size;
	int error; /* the first, as a negative errno */

	const char *path;
	char *draft; /* the name of .fd until it takes .path's place, or NULL */
	int fd;
	int target; /* where .fd, a scratch file, is copied to in the end; or -1 */
};

/*
 * "-" is standard output. @input may be NULL. Returns 0, or an exit status after saying what went
 * wrong.
 */
int export_file_open(struct export_file *file, const char *path, unsigned int flags,
		     const struct input *input);

/* Keeps the file if @status is 0, and otherwise removes the draft. Returns the exit status. */
int export_file_close(struct export_file *file, int status);

#endif /* CLI_COMMON_EXPORT_FILE_H */
