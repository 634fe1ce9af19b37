/* SPDX-License-Identifier: MIT */
/* A binary made ready for decoding, with its functions. */
#ifndef FLOW_CODE_H
#define FLOW_CODE_H

#include "flow/binary.h"
#include "flow/function.h"

struct code {
	struct code *next; /* of the same file or kernel */
	struct ptwho_binary *binary;
	/* For the host's kernel, when it was saved: it is not used for later times. */
	uint64_t saved;

	/* Set by code_prepare(). */
	struct function *functions; /* one for each symbol */
	struct function rest;	    /* what no symbol covers */
};

/* Appends @binary to @list, which then owns it. Returns 0, or -ENOMEM after freeing it. */
int code_append(struct code **list, struct ptwho_binary *binary, uint64_t saved);
void code_free_list(struct code *list);

/*
 * Lists the functions, with symbols from @debug_dirs if the binary is stripped. Later calls do
 * nothing. Returns 0 or a negative errno.
 */
int code_prepare(struct code *code, const char *debug_dirs);

/* Returns the function at @offset in the code, and where its stretch of code there ends. */
const struct function *code_function(const struct code *code, uint32_t offset, uint32_t *ret_end);

enum landing {
	LANDING_NONE,  /* @ip is no landing pad of the function */
	LANDING_OTHER, /* it is one, but for other calls */
	LANDING_MATCH,
};

/*
 * Whether an exception that passes the call at @site in @function goes on at @ip. Both addresses
 * are as loaded.
 */
enum landing code_landing(const struct function *function, uint64_t site, uint64_t ip);

#endif /* FLOW_CODE_H */
