// SPDX-License-Identifier: MIT
#include <unistd.h>
#include <x86intrin.h>

#include "live/guests.h"
#include "util/host.h"

#define MOMENT_TRIES   3
#define SETTLE_WAIT_US 2000

static uint64_t ordered_tsc(void)
{
	_mm_lfence();
	return __rdtsc();
}

/*
 * Reads the TSC and CLOCK_MONOTONIC together. An interrupt or a VM exit may come between the two
 * readings, so the closest of several pairs is used.
 */
struct host_moment host_moment(uint32_t tsc_khz)
{
	struct host_moment best = {};
	uint64_t narrowest = UINT64_MAX;

	for (int i = 0; i < MOMENT_TRIES; i++) {
		uint64_t before = ordered_tsc(), ns = host_now(), width = ordered_tsc() - before;

		if (width <= narrowest) {
			narrowest = width;
			best = (struct host_moment){ before + width / 2, ns, tsc_khz };
		}
	}
	return best;
}

int guests_settle(struct agent_server *agent_server, uint32_t tsc_khz, uint64_t time,
		  uint64_t patience_ns, struct record_sink *sink)
{
	uint64_t deadline = host_now() + patience_ns;

	agent_server_hurry(agent_server);
	for (;;) {
		struct host_moment now = host_moment(tsc_khz);
		int err = agent_server_drain(agent_server, &now, sink);

		if (err || agent_server_watermark(agent_server) >= time || now.ns >= deadline)
			return err;
		usleep(SETTLE_WAIT_US);
	}
}
