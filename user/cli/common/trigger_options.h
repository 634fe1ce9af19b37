/* SPDX-License-Identifier: MIT */
/* The settings and the messages of triggers, for the service and for `record --overwrite`. */
#ifndef CLI_COMMON_TRIGGER_OPTIONS_H
#define CLI_COMMON_TRIGGER_OPTIONS_H

#include "cli/common/options.h"
#include "live/live.h"
#include "service/config.h"

#define DEFAULT_TRIGGERS                                       \
	((struct trigger_config){ .before_ns = 30000000000,    \
				  .after_ns = 2000000000,      \
				  .cool_down_ns = 60000000000, \
				  .budget_bytes = 2ull << 30 })

/* The [trigger] section. Its settings are a struct trigger_config. */
extern const struct option_spec trigger_settings[];

/* Takes one of those as NAME=VALUE, or as NAME for yes. */
option_setter option_trigger;

/* Why such a trace could never fire one of these triggers, and the remedy; or NULL. */
const char *trigger_obstacle(const struct trigger_config *config, const struct live_config *live);

/* Why a snapshot was not written, from its negative errno. */
const char *snapshot_failure(int error);

/* Logs a NOTICE_TRIGGERED. */
notice_handler log_trigger;

#endif /* CLI_COMMON_TRIGGER_OPTIONS_H */
