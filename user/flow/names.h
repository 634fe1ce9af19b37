/* SPDX-License-Identifier: MIT */
/* A cache of the functions' names as the outputs show them. */
#ifndef FLOW_NAMES_H
#define FLOW_NAMES_H

#include "flow/function.h"
#include "util/map.h"

#define FUNCTION_NAMES MAP_OF(const struct function *, char *)

/*
 * Returns a printable name with no semicolon, since that separates frames in a folded stack. It
 * says if the frame is inlined, and its line if it stands for one. NULL if memory ran out.
 */
const char *function_names_get(struct map *names, const struct function *function);
void function_names_done(struct map *names);

/* Cleans any text in the same way. The caller frees the result. */
char *frame_text(const char *text);

#endif /* FLOW_NAMES_H */
