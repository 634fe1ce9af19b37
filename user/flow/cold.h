/* SPDX-License-Identifier: MIT */
/*
 * A compiler moves the code that it expects to run seldom out of a function, under a symbol such as
 * parse.cold. That code still runs in the function's frame, so it must not count as a function.
 */
#ifndef FLOW_COLD_H
#define FLOW_COLD_H

#include "flow/code.h"

/* Sets .whole and .next_part in the functions of @code. Returns 0 or -ENOMEM. */
int cold_join_parts(struct code *code);

#endif /* FLOW_COLD_H */
