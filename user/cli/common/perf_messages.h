/* SPDX-License-Identifier: MIT */
/* What to tell the user of a perf.data, whose remedies are perf's options and not ours. */
#ifndef CLI_COMMON_PERF_MESSAGES_H
#define CLI_COMMON_PERF_MESSAGES_H

#include "cli/common/input.h"

/* Warns of what a perf.data that has been read lacks. Does nothing for other input. */
void warn_of_perf(struct input *input);

/* As gap_cause_advice(), in the terms of the program that recorded @input. */
const char *input_gap_advice(const struct input *input, unsigned int cause);

/* How to record @input again, so that it has VM exits and wakes. */
const char *input_exits_advice(const struct input *input);

#endif /* CLI_COMMON_PERF_MESSAGES_H */
