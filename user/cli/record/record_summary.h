/* SPDX-License-Identifier: MIT */
#ifndef CLI_RECORD_RECORD_SUMMARY_H
#define CLI_RECORD_RECORD_SUMMARY_H

#include "record/tally.h"

/* Says on standard error what a capture holds and what it lost. Returns whether it lost any. */
bool record_summary(const struct tally *tally, const char *name, uint64_t file_bytes);
/* Says only what was lost. */
bool record_summary_losses(const struct tally *tally);

#endif /* CLI_RECORD_RECORD_SUMMARY_H */
