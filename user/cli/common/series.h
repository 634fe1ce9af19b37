/* SPDX-License-Identifier: MIT */
/* Captures named one by one or by their directory, read as one, and only where they are selected.
 */
#ifndef CLI_COMMON_SERIES_H
#define CLI_COMMON_SERIES_H

#include "cli/common/reading.h"

/* Whether the operands need this, rather than being one input to read from start to end. */
bool series_is_needed(const struct reading *reading);

/* As reading_run(). */
int series_run(struct reading *reading, struct record_sink *sink);

#endif /* CLI_COMMON_SERIES_H */
