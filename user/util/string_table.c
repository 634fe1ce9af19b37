// SPDX-License-Identifier: MIT
#include "util/string_table.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_strings(const void *left, const void *right)
{
	const struct table_string *a = left, *b = right;

	return strcmp(a->text, b->text);
}

const struct table_string *string_table_get(struct string_table *table, const char *text)
{
	struct table_string **known =
		tfind(&(struct table_string){ text }, &table->tree, compare_strings);
	struct table_string *string;
	size_t size;

	if (known)
		return *known;
	size = strlen(text) + 1;
	string = malloc(sizeof(*string) + size);
	if (!string)
		return NULL;
	*string = (struct table_string){ memcpy(string + 1, text, size), table->count };
	if (!tsearch(string, &table->tree, compare_strings)) {
		free(string);
		return NULL;
	}
	table->count++;
	return string;
}

void string_table_done(struct string_table *table)
{
	tdestroy(table->tree, free);
}
