/* SPDX-License-Identifier: MIT */
/* The cgroups that have used up their quota on one CPU. Zero-initialise it. */
#ifndef ATTRIB_THROTTLES_H
#define ATTRIB_THROTTLES_H

#include "attrib/owners.h"

struct throttles {
	struct throttle *entries;
	size_t count, capacity;
};

/* @id is the kernel's for @cgroup. Returns 0 or -ENOMEM. */
int throttles_set(struct throttles *throttles, uint64_t id, uint32_t cgroup, bool throttled);

/* @id has just been named. Forgets any cgroup whose path it has taken, and those long gone. */
void throttles_forget_removed(struct throttles *throttles, const struct owners *owners,
			      uint64_t id);

/* The throttled cgroup that holds back a thread of @cgroup, or 0. Of several, the highest. */
uint32_t throttles_find(const struct throttles *throttles, const struct cgroups *cgroups,
			uint32_t cgroup);

#endif /* ATTRIB_THROTTLES_H */
