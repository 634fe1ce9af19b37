/* SPDX-License-Identifier: MIT */
/* What one file's DWARF says of an address: its source line, and the functions inlined there. */
#ifndef FLOW_DEBUG_INFO_H
#define FLOW_DEBUG_INFO_H

#include <stddef.h>
#include <stdint.h>

#include <elfutils/libdw.h>

/* Deeper inlining counts as the function at this depth. */
#define MAX_INLINE_DEPTH 256

struct source_line {
	const char *folder; /* to put before .file, or NULL */
	const char *file;   /* NULL if it is not known */
	uint32_t number;    /* 0 if it is not known */
};

/* The strings are libdw's. */
struct debug_frame {
	const char *name; /* mangled, if the compiler has left such a name */
	struct source_line declared;
	struct source_line at; /* the address's line; in an outer frame, that of the inlined call */
};

struct debug_info;

/* @dwarf must outlive it. Like libdw, it is for one thread at a time. NULL if memory ran out. */
struct debug_info *debug_info_new(Dwarf *dwarf);
void debug_info_free(struct debug_info *info);

/*
 * Fills in up to MAX_INLINE_DEPTH @frames: the function that holds @address, and then those that
 * are inlined in it, from the outside in. Returns how many, which is at least 1, or -ENOMEM.
 */
int debug_info_find(struct debug_info *info, uint64_t address, struct debug_frame *frames);

#endif /* FLOW_DEBUG_INFO_H */
