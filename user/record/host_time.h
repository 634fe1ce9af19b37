/* SPDX-License-Identifier: MIT */
/* An input's times are in ns if its host record has a clock, and otherwise in TSC ticks. */
#ifndef RECORD_HOST_TIME_H
#define RECORD_HOST_TIME_H

#include <stdbool.h>

#include <ptwho/record.h>

#include "util/util.h"

static inline bool host_time_has_ns(const struct ptwho_host *host)
{
	return host->flags & PTWHO_HOST_HAS_CLOCK || host->tsc_khz;
}

/* Unless host_time_has_ns(), a tick counts as 1 ns. */
static inline uint64_t host_time_to_ns(const struct ptwho_host *host, uint64_t time)
{
	if (host->flags & PTWHO_HOST_HAS_CLOCK || !host->tsc_khz)
		return time;
	return (__uint128_t)time * NSEC_PER_MSEC / host->tsc_khz;
}

/* The inverse, for a length of time. It rounds up. */
static inline uint64_t host_time_from_ns(const struct ptwho_host *host, uint64_t ns)
{
	if (host->flags & PTWHO_HOST_HAS_CLOCK || !host->tsc_khz)
		return ns;
	return ((__uint128_t)ns * host->tsc_khz + NSEC_PER_MSEC - 1) / NSEC_PER_MSEC;
}

#endif /* RECORD_HOST_TIME_H */
