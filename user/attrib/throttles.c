// SPDX-License-Identifier: MIT
#include <errno.h>

#include "attrib/throttles.h"
#include "util/array.h"

static uint32_t *find(const struct throttles *throttles, uint32_t cgroup)
{
	for (size_t i = 0; i < throttles->count; i++) {
		if (throttles->cgroups[i] == cgroup)
			return &throttles->cgroups[i];
	}
	return NULL;
}

int throttles_set(struct throttles *throttles, uint32_t cgroup, bool throttled)
{
	uint32_t *entry = find(throttles, cgroup);

	if (entry && !throttled)
		*entry = throttles->cgroups[--throttles->count];
	if (entry || !throttled)
		return 0;
	if (array_reserve(&throttles->cgroups, &throttles->capacity, throttles->count + 1))
		return -ENOMEM;
	throttles->cgroups[throttles->count++] = cgroup;
	return 0;
}

uint32_t throttles_find(const struct throttles *throttles, const struct cgroups *cgroups,
			uint32_t cgroup)
{
	uint32_t highest = 0;

	for (; throttles->count && cgroup; cgroup = cgroups_parent(cgroups, cgroup)) {
		if (find(throttles, cgroup))
			highest = cgroup;
	}
	return highest;
}
