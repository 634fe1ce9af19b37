/* SPDX-License-Identifier: MIT */
/* A kernel's compressed symbol table, as Linux's scripts/kallsyms.c writes it from 4.20 on. */
#ifndef INTROSPECT_KALLSYMS_H
#define INTROSPECT_KALLSYMS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KALLSYMS_NAME_BYTES 512

enum kallsyms_encoding {
	KALLSYMS_PERCPU_ABSOLUTE, /* until 6.14: negative offsets count from the base */
	KALLSYMS_FROM_BASE,
	KALLSYMS_FROM_PLACE, /* since 7.0: each counts from its own address */
};

/* It points into the bytes that it was found in. The numbers are offsets in those. */
struct kallsyms {
	const uint8_t *bytes;
	uint64_t address;
	size_t names, names_end, offsets;
	uint32_t count;
	enum kallsyms_encoding encoding;
	uint64_t base;
	size_t tokens[256];
	uint8_t token_lengths[256];
};

/* Zero-initialised, it stands before the first symbol. */
struct kallsyms_cursor {
	size_t at;
	uint32_t index;
	uint64_t address;
	char text[KALLSYMS_NAME_BYTES + 1]; /* the type's letter, and then the name */
};

/*
 * Finds the tables in @size bytes that the kernel has at @address. They count as found only if
 * they put the entry of system calls at @lstar.
 */
bool kallsyms_find(const uint8_t *bytes, size_t size, uint64_t address, uint64_t lstar,
		   struct kallsyms *ret);

bool kallsyms_next(const struct kallsyms *kallsyms, struct kallsyms_cursor *cursor);

/* The address of the first symbol of each name, or NO_SYMBOL. */
#define NO_SYMBOL UINT64_MAX
void kallsyms_look_up(const struct kallsyms *kallsyms, const char *const *names, size_t count,
		      uint64_t *ret_addresses);

#endif /* INTROSPECT_KALLSYMS_H */
