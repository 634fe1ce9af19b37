/* SPDX-License-Identifier: MIT */
/*
 * A first pass for the commands that work on trace bytes. It attributes the input, to learn which
 * bytes the selection covers.
 */
#ifndef CLI_COMMON_PREPASS_H
#define CLI_COMMON_PREPASS_H

#include "cli/common/input.h"
#include "stats/excerpt.h"

/* A selection of whole CPUs needs no first pass. */
static inline bool prepass_is_needed(const struct selection *selection)
{
	return selection_names_someone(selection) || selection->from.kind || selection->to.kind;
}

/*
 * Fills @excerpt, which the caller has initialised, and leaves the input ready for input_run().
 * A pipe is kept in a temporary file for that. Returns 0, or an exit status.
 */
int prepass_run(struct input *input, struct excerpt *excerpt);

#endif /* CLI_COMMON_PREPASS_H */
