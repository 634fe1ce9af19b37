/* SPDX-License-Identifier: MIT */
/* Captures named one by one or by their directory, read as one, and only where they are selected.
 */
#ifndef CLI_COMMON_SERIES_H
#define CLI_COMMON_SERIES_H

#include "cli/common/input.h"

/* Whether the operands need this, rather than being one input to read from start to end. */
bool series_is_needed(const struct input *input);

/* As input_run(). */
int series_run(struct input *input, struct record_sink *sink);

#endif /* CLI_COMMON_SERIES_H */
