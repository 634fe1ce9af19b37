/* SPDX-License-Identifier: MIT */
/* The options and the messages of saving code into a branch capture. */
#ifndef CLI_RECORD_RECORD_CODE_H
#define CLI_RECORD_RECORD_CODE_H

#include "cli/common/options.h"
#include "flow/saver.h"
#include "live/live.h"

#define DEFAULT_CODE ((struct saver_config){ true, true, DEFAULT_CODE_LIMIT })

/* The group's settings are a struct saver_config. */
extern const struct option_spec code_options[];

/* A saver of what the options ask for, as far as such a trace can use it. */
struct saver *record_code_saver(struct saver_config asked, const struct live_config *live,
				struct record_sink *next);

/* Says what was saved, and what was not. */
void record_code_summary(const struct saver *saver);

#endif /* CLI_RECORD_RECORD_CODE_H */
