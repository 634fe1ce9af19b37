/* SPDX-License-Identifier: MIT */
/* The options of every command that traces. A configuration file can use the same table. */
#ifndef CLI_COMMON_TRACE_OPTIONS_H
#define CLI_COMMON_TRACE_OPTIONS_H

#include "cli/common/options.h"
#include "live/live.h"

/* The group's settings are a struct live_config that trace_options_init() has prepared. */
extern const struct option_spec trace_options[];

void trace_options_init(struct live_config *config);

/*
 * Starts tracing, and warns of each choice and each limit of this host that weakens attribution.
 * Returns EXIT_SUCCESS, or explains the failure and returns its exit status.
 */
int trace_start(struct live_config *config, struct live **ret);

/* Explains, and returns the exit status, if there is no PT, no module or no permission. */
int trace_obstacle(void);

#endif /* CLI_COMMON_TRACE_OPTIONS_H */
