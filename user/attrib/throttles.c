// SPDX-License-Identifier: MIT
#include <errno.h>

#include "attrib/throttles.h"
#include "util/array.h"

struct throttle {
	uint64_t id;
	uint32_t cgroup;
};

static struct throttle *find(const struct throttles *throttles, uint32_t cgroup)
{
	for (size_t i = 0; i < throttles->count; i++) {
		if (throttles->entries[i].cgroup == cgroup)
			return &throttles->entries[i];
	}
	return NULL;
}

int throttles_set(struct throttles *throttles, uint64_t id, uint32_t cgroup, bool throttled)
{
	struct throttle *entry = find(throttles, cgroup);

	if (entry)
		*entry = throttles->entries[--throttles->count];
	if (!throttled)
		return 0;
	if (array_reserve(&throttles->entries, &throttles->capacity, throttles->count + 1))
		return -ENOMEM;
	throttles->entries[throttles->count++] = (struct throttle){ id, cgroup };
	return 0;
}

void throttles_forget_removed(struct throttles *throttles, const struct owners *owners, uint64_t id)
{
	uint32_t cgroup = owners_cgroup(owners, NULL, id);
	bool is_root = !cgroups_parent(owners->cgroups, cgroup);

	for (size_t i = throttles->count; i--;) {
		struct throttle *entry = &throttles->entries[i];

		/* Each dump begins with the root, and the owners forget cgroups only then. */
		if ((entry->cgroup == cgroup && entry->id != id) ||
		    (is_root && !owners_cgroup(owners, NULL, entry->id)))
			*entry = throttles->entries[--throttles->count];
	}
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
