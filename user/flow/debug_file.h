/* SPDX-License-Identifier: MIT */
/*
 * Finds the DWARF of a binary. A capture has none, so it comes from a debug file or from the
 * program's own file, once that is known to be the same build.
 */
#ifndef FLOW_DEBUG_FILE_H
#define FLOW_DEBUG_FILE_H

#include "flow/code_search.h"
#include "flow/debug_info.h"

struct debug_file {
	struct elf_file *elf;
	struct debug_info *info; /* NULL if no DWARF was found */
	uint64_t bias;		 /* to subtract from an address as linked */
};

/* Returns 0 even if there is no DWARF, or a negative errno if memory or descriptors ran out. */
int debug_file_open(struct debug_file *file, const struct ptwho_binary *binary,
		    const struct code_search *search);
void debug_file_close(struct debug_file *file);

#endif /* FLOW_DEBUG_FILE_H */
