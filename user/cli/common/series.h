/* SPDX-License-Identifier: MIT */
/* The command's messages and progress display for a series of captures: see input/series.h. */
#ifndef CLI_COMMON_SERIES_H
#define CLI_COMMON_SERIES_H

#include "cli/common/input.h"

bool is_series(const struct input *input);

/* Gives the records to @sink. Returns 0, or an exit status after saying what went wrong. */
int series_run(struct input *input, struct record_sink *sink);

#endif /* CLI_COMMON_SERIES_H */
