/* SPDX-License-Identifier: MIT */
/* What a stack frame can stand for: a function, or a stretch in which the flow is not known. */
#ifndef FLOW_FUNCTION_H
#define FLOW_FUNCTION_H

#include <stdbool.h>
#include <stdint.h>

enum function_kind {
	FUNCTION_PLAIN,
	FUNCTION_SWITCH,     /* where Linux changes from one thread's stack to the next one's */
	FUNCTION_REST,	     /* all of a file's code that no symbol covers */
	FUNCTION_INCOMPLETE, /* frames that are not known */

	/* The rest are "blind": time passes in them, but no instruction can be decoded. */
	FUNCTION_NO_IMAGE,
	FUNCTION_UNTRACED, /* a filter, or a pause of the trace */
	FUNCTION_MISMATCH, /* the code is not what ran */
	FUNCTION_LOST,
};

#define ANONYMOUS_FILE "[anonymous]"

struct code;

struct function {
	const char *symbol; /* as in the file; "" if only its start is known */
	const char *file;   /* or NULL */
	uint64_t address;   /* as linked */
	enum function_kind kind;
	/*
	 * Code without an image, in a process or a kernel of which we have other code. It may call
	 * or return to that other code without a packet, so more than itself can be lost.
	 */
	bool is_hole;

	/* Only the frames of places.h have these. */
	const char *source; /* the file that declares it, or that has the line; or NULL */
	uint32_t line;	    /* 0 if it is not known */
	bool is_line;	    /* the frame stands for one line of the function, not for all of it */
	bool inlined;

	const struct code *code; /* that has its symbol, or NULL */
	/* If this is only a part of a function, that function. Frames never stand for a part. */
	const struct function *whole;
	const struct function *next_part; /* from the whole on, through all of its parts */
};

extern const struct function function_incomplete, function_no_image, function_no_kernel,
	function_hole, function_kernel_hole, function_anonymous, function_untraced,
	function_mismatch, function_lost;

static inline bool function_is_blind(const struct function *function)
{
	return function->kind >= FUNCTION_NO_IMAGE;
}

/*
 * Returns its demangled name, which the caller frees. It may hold any bytes. NULL if memory ran
 * out.
 */
char *function_name(const struct function *function);

static inline bool is_kernel_address(uint64_t address)
{
	return address >> 63;
}

#endif /* FLOW_FUNCTION_H */
