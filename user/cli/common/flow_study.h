/* SPDX-License-Identifier: MIT */
/* A study that goes on to decode the instruction flow. */
#ifndef CLI_COMMON_FLOW_STUDY_H
#define CLI_COMMON_FLOW_STUDY_H

#include "cli/common/study.h"
#include "flow/flow.h"

/* Calls that give an int give 0, or an exit status after saying what went wrong. */
struct flow_study {
	struct study *study;
	struct flow *flow;
	struct map names; /* for function_names_get() */
	LIST_OF(char *) strings;
	bool optional;
};

/*
 * Before study_run(), which then feeds the flow too. For @optional, see flow_new(). Call
 * flow_study_end() in any case.
 */
int flow_study_begin(struct flow_study *flow, struct study *study, bool optional);

/* After the input. Warns of what could not be decoded. */
int flow_study_decode(struct flow_study *flow, const struct walk_options *walk,
		      struct stay_observer *observer);

void flow_study_end(struct flow_study *flow);

/* Exits if memory runs out. */
const char *flow_study_name(struct flow_study *flow, const struct function *function);

#endif /* CLI_COMMON_FLOW_STUDY_H */
