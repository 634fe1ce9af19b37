/* SPDX-License-Identifier: MIT */
/*
 * The part of the code writer that saves generated code. The BPF programs copy anonymous pages as
 * they are sealed or unmapped. At the end this adds the pages that are still there, and the
 * functions that each process has listed in its perf map or its jitdump file.
 */
#ifndef FLOW_JIT_WRITER_H
#define FLOW_JIT_WRITER_H

#include "flow/code_writer.h"
#include "util/map.h"

struct jit_writer {
	struct record_sink *next;
	struct code_writer_result *result;
	uint64_t limit;
	struct map spaces; /* by id */
	unsigned int held_files;
};

/* What is saved is added to @result, whose .bytes stay within @limit. */
void jit_writer_init(struct jit_writer *writer, struct record_sink *next,
		     struct code_writer_result *result, uint64_t limit);
void jit_writer_done(struct jit_writer *writer);

/* Passes any record on, but for a page that does not fit. Returns 0 or a negative errno. */
int jit_writer_put(struct jit_writer *writer, const struct ptwho_record *record,
		   const void *payload);

/* These return 0 or a negative errno: that of .next, or -ENOEXEC if @fd is no jitdump file. */
int jit_writer_save(struct jit_writer *writer);
int jit_writer_save_dump(struct jit_writer *writer, int fd, uint64_t space_id);

#endif /* FLOW_JIT_WRITER_H */
