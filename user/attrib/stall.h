/* SPDX-License-Identifier: MIT */
/* A stall: a stretch in which a vCPU wanted to run and was not in its guest. */
#ifndef ATTRIB_STALL_H
#define ATTRIB_STALL_H

#include "attrib/span.h"

/* A shorter absence is an ordinary VM exit, of which a busy host has millions a second. */
#define MIN_STALL_NS 100000ull

#define STALL_HOLDERS 8

/* What took the largest part of it. */
enum stall_kind {
	STALL_STEAL,	 /* something else had the CPU */
	STALL_THROTTLED, /* a cgroup had used up its CPU quota */
	STALL_BLOCKED,	 /* its thread slept on the host: for I/O, a lock, or a paused VM */
	STALL_HOST_TIME, /* its thread ran on the host, in KVM or in the VMM */
};

#define STALL_AFTER_HALT (1u << 0) /* it began when the halted vCPU was woken */
#define STALL_PARTIAL	 (1u << 1) /* its start or its end was not recorded, so it may be longer */

struct stall_holder {
	struct identity who; /* a process of the host or of a guest, or unknown */
	uint64_t time;
};

/* A plain value. Its length is .steal + .blocked + .host_time. */
struct stall {
	struct identity who; /* the vCPU, and where known the guest's process that it interrupted */
	uint64_t start, end;
	uint64_t steal;
	uint64_t throttled; /* the part of .steal that .quota caused. The holders cover the rest */
	uint64_t blocked;
	uint64_t host_time;
	int32_t tid;	     /* of the vCPU's thread on the host */
	uint32_t cpu;	     /* where it waited longest, or else where it left its guest */
	int32_t exit_reason; /* of the VM exit that began it, or NO_ID */
	uint32_t flags;
	char quota[CGROUP_PATH_BYTES]; /* the cgroup that was throttled for longest, or "" */
	/* The chief holder. It is a whole VM, or all of one name on the host, if no process leads.
	 */
	struct stall_holder culprit;
	uint64_t holder_count;
	/* Longest first. If there were more, the shorter ones are joined in such groups. */
	struct stall_holder holders[STALL_HOLDERS];
};

static inline uint64_t stall_length(const struct stall *stall)
{
	return stall->end - stall->start;
}

/* A copy for showing to people. The stalls of a perf.data are found in TSC ticks. */
struct stall stall_in_ns(const struct stall *stall, const struct ptwho_host *host);

enum stall_kind stall_kind(const struct stall *stall);
/* "steal", "throttled", "blocked" or "host_time", as the part is called. */
const char *stall_kind_name(enum stall_kind kind);

#endif /* ATTRIB_STALL_H */
