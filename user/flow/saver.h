/* SPDX-License-Identifier: MIT */
/*
 * Adds code and symbols to a recording: the kernel's, and the files of the processes that ran.
 *
 * Files are opened as soon as their process runs, since they may be gone later, but are read only
 * at the end. So the work is not in the trace, and the kernel is seen with our own hooks in it.
 */
#ifndef FLOW_SAVER_H
#define FLOW_SAVER_H

#include <stdbool.h>
#include <stdint.h>

#include "record/sink.h"

#define DEFAULT_CODE_LIMIT (256ull << 20)

struct saver_config {
	bool kernel, user;
	uint64_t limit; /* in bytes, before compression */
};

struct saver_result {
	uint64_t bytes;
	unsigned int over_limit; /* binaries for which there was no room */
	unsigned int unreadable; /* files that were gone, or had been replaced */
	int kernel_error;	 /* of kcore_read() */
};

struct saver;

/* Passes every record on to @next. NULL if memory ran out. */
struct saver *saver_new(const struct saver_config *config, struct record_sink *next);
void saver_free(struct saver *saver);

struct record_sink *saver_sink(struct saver *saver);

/* The next end record is the file's last: the code goes in before it. */
void saver_expect_end(struct saver *saver);

const struct saver_result *saver_result(const struct saver *saver);

#endif /* FLOW_SAVER_H */
