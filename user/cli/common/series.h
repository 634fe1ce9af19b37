/* SPDX-License-Identifier: MIT */
/* The command's messages and progress display for a series of captures: see input/series.h. */
#ifndef CLI_COMMON_SERIES_H
#define CLI_COMMON_SERIES_H

#include "cli/common/input.h"
#include "input/members.h"

bool is_series(const struct input *input);

/* Gives the records to @sink. Returns 0, or an exit status after saying what went wrong. */
int series_run(struct input *input, struct record_sink *sink);

/* Only finds the captures of @input->path, and returns likewise. Free them with members_done(). */
int series_find(struct input *input, struct members *ret);

#endif /* CLI_COMMON_SERIES_H */
