/* SPDX-License-Identifier: MIT */
/* Keeps one copy of each string, so that strings can be compared by pointer or by number. */
#ifndef UTIL_STRING_TABLE_H
#define UTIL_STRING_TABLE_H

#include <stddef.h>

struct table_string {
	const char *text;
	size_t number; /* how many were added before it */
};

/* Zero-initialise it. */
struct string_table {
	void *tree;
	size_t count;
};

/* Finds @text, or adds a copy. NULL if memory ran out. */
const struct table_string *string_table_get(struct string_table *table, const char *text);
void string_table_done(struct string_table *table);

#endif /* UTIL_STRING_TABLE_H */
