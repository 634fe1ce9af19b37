/* SPDX-License-Identifier: MIT */
/* The options that say where code and symbols are, for the commands that decode the flow. */
#ifndef CLI_COMMON_FLOW_OPTIONS_H
#define CLI_COMMON_FLOW_OPTIONS_H

#include "attrib/selection.h"
#include "cli/common/options.h"

struct flow_settings {
	struct name_list kernels, roots, guest_kernels, guest_roots, debug_dirs;
	bool inlined, lines;
};

/* The group's settings are a struct flow_settings. */
extern const struct option_spec flow_options[];

#endif /* CLI_COMMON_FLOW_OPTIONS_H */
