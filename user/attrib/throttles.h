/* SPDX-License-Identifier: MIT */
/* The cgroups that have used up their quota on one CPU. Zero-initialise it. */
#ifndef ATTRIB_THROTTLES_H
#define ATTRIB_THROTTLES_H

#include "attrib/cgroups.h"

struct throttles {
	uint32_t *cgroups;
	size_t count, capacity;
};

/* Returns 0 or -ENOMEM. */
int throttles_set(struct throttles *throttles, uint32_t cgroup, bool throttled);

/* The throttled cgroup that holds back a thread of @cgroup, or 0. Of several, the highest. */
uint32_t throttles_find(const struct throttles *throttles, const struct cgroups *cgroups,
			uint32_t cgroup);

#endif /* ATTRIB_THROTTLES_H */
