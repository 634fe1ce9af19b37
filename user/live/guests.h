/* SPDX-License-Identifier: MIT */
/* Runs guest/agent_server.h by this machine's clocks. */
#ifndef LIVE_GUESTS_H
#define LIVE_GUESTS_H

#include "guest/agent_server.h"

/* The rate is only passed through. */
struct host_moment host_moment(uint32_t tsc_khz);

/* Drains the agent server until every guest has been heard up to @time, or for @patience_ns. */
int guests_settle(struct agent_server *agent_server, uint32_t tsc_khz, uint64_t time,
		  uint64_t patience_ns, struct record_sink *sink);

#endif /* LIVE_GUESTS_H */
