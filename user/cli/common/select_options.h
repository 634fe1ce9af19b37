/* SPDX-License-Identifier: MIT */
#ifndef CLI_COMMON_SELECT_OPTIONS_H
#define CLI_COMMON_SELECT_OPTIONS_H

#include "attrib/selection.h"
#include "cli/common/options.h"

/* --vm, --pid, --comm, --cpus, --from and --to. The group's settings are a struct selection. */
extern const struct option_spec select_options[];

option_setter option_names; /* adds to a struct name_list */

#endif /* CLI_COMMON_SELECT_OPTIONS_H */
