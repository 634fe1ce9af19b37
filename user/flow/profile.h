/* SPDX-License-Identifier: MIT */
/* The call trees, summed by process and function. */
#ifndef FLOW_PROFILE_H
#define FLOW_PROFILE_H

#include "flow/flow.h"

struct profile_row {
	struct identity who; /* a process, or a space that has no known process */
	const struct function *function;
	struct function_counts counts;
	uint64_t total;	   /* time with it anywhere on the stack, counted once under recursion */
	uint64_t on_stack; /* private */
	uint64_t
		matching; /* private: not 0 if a thread that the selection names has a part in it */
};

struct profile {
	struct map processes, rows;
	LIST_OF(struct profile_row *)
	sorted; /* the selected ones, by self time, the longest first */
};

/* Returns 0 or -ENOMEM. Call profile_done() in either case. */
int profile_sum(struct profile *profile, const struct flow *flow);
void profile_done(struct profile *profile);

#endif /* FLOW_PROFILE_H */
