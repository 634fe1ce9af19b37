/* SPDX-License-Identifier: MIT */
/* --introspect, and what to say of the guests for which it cannot work. */
#ifndef CLI_COMMON_INTROSPECT_OPTION_H
#define CLI_COMMON_INTROSPECT_OPTION_H

#include "cli/common/options.h"
#include "live/introspector.h"

option_setter option_introspect; /* struct introspect_config */
void introspect_option_done(struct introspect_config *config);

#endif /* CLI_COMMON_INTROSPECT_OPTION_H */
