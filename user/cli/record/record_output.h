/* SPDX-License-Identifier: MIT */
/* A capture on its way to a file, a pipe or a device. Errors are negative errno. */
#ifndef CLI_RECORD_RECORD_OUTPUT_H
#define CLI_RECORD_RECORD_OUTPUT_H

#include "capture/writer.h"
#include "cli/common/output_path.h"

struct record_output {
	const char *path; /* the caller's; "-" is standard output */
	char *draft;	  /* the file that will take that name, or NULL */
	int fd;
	struct capture_writer *writer;
};

/* Checks that the capture can be written, and leaves an existing file intact. */
int record_output_open(struct record_output *output, const char *path);
/* Replaces what was there. Call it before the first record. */
int record_output_commit(struct record_output *output);
/* Closes without flushing. If there was no commit, it removes the draft. */
int record_output_close(struct record_output *output);

#endif /* CLI_RECORD_RECORD_OUTPUT_H */
