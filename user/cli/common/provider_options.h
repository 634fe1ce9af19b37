/* SPDX-License-Identifier: MIT */
/* The options that choose what sideband is recorded. Each sets enum sideband_topic bits. */
#ifndef CLI_COMMON_PROVIDER_OPTIONS_H
#define CLI_COMMON_PROVIDER_OPTIONS_H

#include "cli/common/options.h"

option_setter option_providers;
option_setter option_stacks;
option_setter option_command_lines;

#endif /* CLI_COMMON_PROVIDER_OPTIONS_H */
