// SPDX-License-Identifier: MIT
#include "attrib/stall.h"
#include "record/host_time.h"
#include "util/util.h"

enum stall_kind stall_kind(const struct stall *stall)
{
	const uint64_t parts[] = {
		[STALL_STEAL] = stall->steal - stall->throttled,
		[STALL_THROTTLED] = stall->throttled,
		[STALL_BLOCKED] = stall->blocked,
		[STALL_HOST_TIME] = stall->host_time,
	};
	enum stall_kind largest = STALL_STEAL;

	for (enum stall_kind kind = 0; kind < ARRAY_SIZE(parts); kind++) {
		if (parts[kind] > parts[largest])
			largest = kind;
	}
	return largest;
}

const char *stall_kind_name(enum stall_kind kind)
{
	static const char *const names[] = {
		[STALL_STEAL] = "steal",
		[STALL_THROTTLED] = "throttled",
		[STALL_BLOCKED] = "blocked",
		[STALL_HOST_TIME] = "host_time",
	};

	return names[kind];
}

struct stall stall_in_ns(const struct stall *stall, const struct ptwho_host *host)
{
	struct stall out = *stall;
	uint64_t *times[] = { &out.start,   &out.steal,	    &out.throttled,
			      &out.blocked, &out.host_time, &out.culprit.time };

	for (size_t i = 0; i < ARRAY_SIZE(times); i++)
		*times[i] = host_time_to_ns(host, *times[i]);
	for (size_t i = 0; i < out.holder_count; i++)
		out.holders[i].time = host_time_to_ns(host, out.holders[i].time);
	out.end = out.start + host_time_to_ns(host, stall_length(stall));
	return out;
}
