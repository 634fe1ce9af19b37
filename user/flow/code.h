/* SPDX-License-Identifier: MIT */
/* A binary made ready for decoding, with its functions. */
#ifndef FLOW_CODE_H
#define FLOW_CODE_H

#include "flow/binary.h"
#include "flow/function.h"

struct code {
	struct code *next; /* of the same file or kernel */
	struct ptwho_binary *binary;
	uint64_t saved; /* when, for the host's kernel. It does not serve a later trace */

	/* Set by code_prepare(). */
	struct function *functions; /* one for each symbol */
	struct function rest;	    /* what no symbol covers */
};

/* Adds @binary at the end of @list, and takes it over. Returns 0, or -ENOMEM after freeing it. */
int code_append(struct code **list, struct ptwho_binary *binary, uint64_t saved);
void code_free_list(struct code *list);

/* Does its work only once. Returns 0 or a negative errno. */
int code_prepare(struct code *code, const char *debug_dirs);

/* The function at @offset in the code, and the offsets between which that stays so. */
const struct function *code_function(const struct code *code, uint32_t offset, uint32_t *ret_start,
				     uint32_t *ret_end);

#endif /* FLOW_CODE_H */
