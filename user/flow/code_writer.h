/* SPDX-License-Identifier: MIT */
/*
 * Adds code and symbols to a recording: the kernel's, and the files of the processes that ran.
 *
 * A file is opened as soon as its process runs, since it may be gone later, but is read only at the
 * end. So the reading does not show up in the trace, and the kernel's text is saved as patched for
 * our own hooks.
 */
#ifndef FLOW_CODE_WRITER_H
#define FLOW_CODE_WRITER_H

#include <stdbool.h>
#include <stdint.h>

#include "record/sink.h"

#define DEFAULT_CODE_LIMIT (256ull << 20)

struct live;

struct code_writer_config {
	bool kernel, user;
	uint64_t limit;	     /* in bytes, before compression */
	bool holds_no_files; /* for records that are old already, so that opening early is no use */
	struct live *const
		*live; /* optional: once it is open, its introspected guests' kernels count too */
};

struct code_writer_result {
	uint64_t bytes;
	unsigned int over_limit;    /* binaries for which there was no room */
	unsigned int unreadable;    /* files that were gone, or had been replaced */
	unsigned int unread_guests; /* whose kernels could not be read from their memory */
	unsigned int unread_lists;  /* perf maps and jitdump files that were too large */
	unsigned int foreign_maps;  /* perf maps of another user or of an earlier process */
	bool has_lost_pages;	    /* of anonymous code */
	int kernel_error;	    /* of kcore_read() */
};

struct code_writer;

/* Passes every record on to @next. NULL if memory ran out. */
struct code_writer *code_writer_new(const struct code_writer_config *config,
				    struct record_sink *next);
void code_writer_free(struct code_writer *writer);

struct record_sink *code_writer_sink(struct code_writer *writer);

/* Says that the next PTWHO_RECORD_END is the file's last, so that the code is written before it. */
void code_writer_expect_end(struct code_writer *writer);

const struct code_writer_result *code_writer_result(const struct code_writer *writer);

#endif /* FLOW_CODE_WRITER_H */
