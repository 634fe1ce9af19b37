/* SPDX-License-Identifier: MIT */
/* The names of functions as outputs give them, each worked out once. */
#ifndef FLOW_NAMES_H
#define FLOW_NAMES_H

#include "flow/function.h"
#include "util/map.h"

#define FUNCTION_NAMES MAP_OF(const struct function *, char *)

/* Printable, and with no semicolon, which parts the frames of a stack. NULL if memory ran out. */
const char *function_names_get(struct map *names, const struct function *function);
void function_names_done(struct map *names);

/* The same cleaning for any text, to be freed. */
char *frame_text(const char *text);

#endif /* FLOW_NAMES_H */
