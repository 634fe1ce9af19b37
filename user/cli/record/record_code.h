/* SPDX-License-Identifier: MIT */
/* The options and the messages of saving code into a branch capture. */
#ifndef CLI_RECORD_RECORD_CODE_H
#define CLI_RECORD_RECORD_CODE_H

#include "cli/common/options.h"
#include "flow/code_writer.h"
#include "live/live.h"

#define DEFAULT_CODE ((struct code_writer_config){ true, true, DEFAULT_CODE_LIMIT })

/* The group's settings are a struct code_writer_config. */
extern const struct option_spec code_options[];

/*
 * Makes a code writer that saves what the options ask for, as far as this kind of trace can use it.
 */
struct code_writer *record_code_writer(struct code_writer_config asked,
				       const struct live_config *live, struct record_sink *next);

/* Adds the sideband that such a writer needs. */
void record_code_topics(struct code_writer_config asked, struct live_config *live);

/* Says what was saved, and what was not. */
void record_code_summary(const struct code_writer *code_writer);

#endif /* CLI_RECORD_RECORD_CODE_H */
