// SPDX-License-Identifier: MIT
#include "flow/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

char *frame_text(const char *text)
{
	size_t size = TEXT_CLEAN_BYTES(strlen(text));
	char *clean = malloc(size);

	if (!clean)
		return NULL;
	text_clean(clean, size, text, SIZE_MAX, true);
	for (char *at = clean; (at = strchr(at, ';'));)
		*at = ':';
	return clean;
}

static char *frame_name(const struct function *function)
{
	const char *mark = function->inlined ? " (inlined)" : "";
	char *plain = function_name(function), *name;
	int length;

	if (!plain)
		return NULL;
	if (function->is_line && function->source)
		length = asprintf(&name, "%s %s:%u%s", plain, basename(function->source),
				  function->line, mark);
	else
		length = asprintf(&name, "%s%s", plain, mark);
	free(plain);
	return length < 0 ? NULL : name;
}

const char *function_names_get(struct map *names, const struct function *function)
{
	char **known = map_get(names, &function), *name;

	if (!known || *known)
		return known ? *known : NULL;
	name = frame_name(function);
	*known = name ? frame_text(name) : NULL;
	free(name);
	return *known;
}

void function_names_done(struct map *names)
{
	char **name;

	map_for_each(names, name)
		free(*name);
	map_clear(names);
}
