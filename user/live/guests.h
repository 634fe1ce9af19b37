/* SPDX-License-Identifier: MIT */
/* Drives guest/agent_server.h with this machine's TSC and CLOCK_MONOTONIC. */
#ifndef LIVE_GUESTS_H
#define LIVE_GUESTS_H

#include "guest/agent_server.h"

/* The present time on both clocks. @tsc_khz is only copied into the result. */
struct host_moment host_moment(uint32_t tsc_khz);

/*
 * Drains the agent server until every guest has reported up to @time, or @patience_ns has passed.
 */
int guests_settle(struct agent_server *agent_server, uint32_t tsc_khz, uint64_t time,
		  uint64_t patience_ns, struct record_sink *sink);

#endif /* LIVE_GUESTS_H */
