/* SPDX-License-Identifier: MIT */
/* What a traced host does not tell, in words for the user. Each is NULL if all is well. */
#ifndef CLI_COMMON_HOST_LIMITS_H
#define CLI_COMMON_HOST_LIMITS_H

#include <ptwho/record.h>

const char *why_no_cgroups(const struct ptwho_host *host);
const char *why_no_quotas(const struct ptwho_host *host);

#endif /* CLI_COMMON_HOST_LIMITS_H */
