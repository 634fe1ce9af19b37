/* SPDX-License-Identifier: MIT */
/* The settings of `ptwho collect`, from its INI file and its command line. */
#ifndef CLI_SERVICE_SERVICE_CONFIG_H
#define CLI_SERVICE_SERVICE_CONFIG_H

#include <stdio.h>

#include "live/live.h"
#include "service/config.h"

#define SERVICE_CONFIG_FILE "/etc/ptwho/ptwho.conf"
#define MAX_OVERRIDES	    64

struct config_source {
	const char *path;		      /* or NULL for the usual file, which may be missing */
	const char *overrides[MAX_OVERRIDES]; /* "section.name=value" */
	unsigned int override_count;
	const char
		*replay; /* if it is set, neither the usual file nor the service's paths are used */
};

struct service_config {
	struct collector_config collector;
	char socket[CONFIG_PATH_BYTES]; /* empty for none */
	struct live_config live;
	char *trace_text; /* the [trace] section's settings that need a new trace if they change */
};

/* Returns NULL after saying what is wrong, with every line that is. Never exits for bad input. */
struct service_config *service_config_load(const struct config_source *source);
/* Accepts NULL. */
void service_config_free(struct service_config *config);

#endif /* CLI_SERVICE_SERVICE_CONFIG_H */
