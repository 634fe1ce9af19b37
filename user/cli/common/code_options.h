/* SPDX-License-Identifier: MIT */
/* The options and the messages of saving code into a branch capture. */
#ifndef CLI_COMMON_CODE_OPTIONS_H
#define CLI_COMMON_CODE_OPTIONS_H

#include "cli/common/options.h"
#include "flow/code_writer.h"
#include "live/live.h"
#include "service/config.h"

#define DEFAULT_CODE ((struct code_writer_config){ true, true, DEFAULT_CODE_LIMIT })

/* The group's settings are a struct code_writer_config. */
extern const struct option_spec code_options[];
option_setter option_code; /* struct code_writer_config */

/* The part of what the options ask for that a trace with these @flags can use. */
struct code_writer_config usable_code(struct code_writer_config asked, uint32_t flags);

/*
 * Makes a code writer that saves what the options ask for, as far as this kind of trace can use it.
 */
struct code_writer *record_code_writer(struct code_writer_config asked,
				       const struct live_config *live, struct record_sink *next);

/* Adds the sideband that such a writer needs. */
void record_code_topics(struct code_writer_config asked, struct live_config *live);

/* Says what was saved, and what was not. */
void record_code_summary(const struct code_writer_result *result);

/* Logs a NOTICE_CODE. */
void log_snapshot_code(const struct notice *notice);

#endif /* CLI_COMMON_CODE_OPTIONS_H */
