/* SPDX-License-Identifier: MIT */
/* For `collect --check`: settings that are allowed, but unlikely to do what was meant. */
#ifndef CLI_SERVICE_SERVICE_ADVICE_H
#define CLI_SERVICE_SERVICE_ADVICE_H

#include "cli/service/service_config.h"

/* @under_unit adds what the sandbox of ptwho.service forbids. Returns whether it warned. */
bool warn_of_settings(const struct service_config *config, bool under_unit);

#endif /* CLI_SERVICE_SERVICE_ADVICE_H */
