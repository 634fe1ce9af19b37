/* SPDX-License-Identifier: MIT */
/* Why this host does not trace, and what to do about it: the same words in every command. */
#ifndef CLI_COMMON_TRACE_FAILURE_H
#define CLI_COMMON_TRACE_FAILURE_H

#include "live/live.h"

struct diagnosis {
	int status; /* to exit with */
	char cause[256];
	char remedy[256];
};

void diagnose_failure(const struct live_failure *failure, int error, struct diagnosis *ret);

/* The cases of diagnose_failure(). Each @error is the negative errno of the call that failed. */
bool diagnose_cpu(struct diagnosis *ret); /* false if it has PT */
void diagnose_device(int error, struct diagnosis *ret);
void diagnose_refusal(const struct ptwho_refusal *refusal, int error, struct diagnosis *ret);
void diagnose_sideband(int error, struct diagnosis *ret);
void diagnose_provider(const char *provider, int error, struct diagnosis *ret);

void warn_of_untraced_cpu(const struct ptwho_refusal *refusal);

#endif /* CLI_COMMON_TRACE_FAILURE_H */
