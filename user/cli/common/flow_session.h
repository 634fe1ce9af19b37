/* SPDX-License-Identifier: MIT */
/* A session that goes on to decode the instruction flow. */
#ifndef CLI_COMMON_FLOW_SESSION_H
#define CLI_COMMON_FLOW_SESSION_H

#include "cli/common/session.h"
#include "flow/flow.h"

/* Each call that returns an int returns 0, or an exit status after saying what went wrong. */
struct flow_session {
	struct session *session;
	struct flow *flow;
	struct places *places; /* with --inline or --lines */
	LIST_OF(char *) strings;
	bool optional;
};

/*
 * Call it before session_run(), which then feeds the flow decoder too. For @optional, see
 * flow_new(). Call flow_session_end() even if this fails.
 */
int flow_session_begin(struct flow_session *flow, struct session *session, bool optional);

/* Call it after session_run(). It warns of what could not be decoded. */
int flow_session_decode(struct flow_session *flow, const struct walk_options *walk,
			struct stay_observer *observer);

void flow_session_end(struct flow_session *flow);

#endif /* CLI_COMMON_FLOW_SESSION_H */
