// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "attrib/cgroups.h"
#include "util/util.h"

struct name_key {
	uint32_t parent;
	char name[sizeof(((struct ptwho_cgroup *)0)->name)];
};

struct cgroup {
	char *path;
	uint32_t *named; /* its entry in .by_name */
	uint32_t parent;
	uint32_t users; /* each child is one */
	bool was_unused;
};

static struct cgroup *find(const struct cgroups *cgroups, uint32_t number)
{
	return map_find(&cgroups->by_number, &number);
}

static char *make_path(const struct cgroup *parent, const struct name_key *key)
{
	char path[CGROUP_PATH_BYTES] = "/";

	if (parent && snprintf(path, sizeof(path), "%s/%.*s", parent->parent ? parent->path : "",
			       (int)sizeof(key->name), key->name) >= (int)sizeof(path))
		memcpy(path + sizeof(path) - sizeof("..."), "...", sizeof("..."));
	return strdup(path);
}

static uint32_t add(struct cgroups *cgroups, const struct name_key *key)
{
	struct cgroup *parent = find(cgroups, key->parent), *cgroup;
	uint32_t number = ++cgroups->last_number;
	char *path = make_path(parent, key);
	uint32_t *named = path ? map_get(&cgroups->by_name, key) : NULL;

	cgroup = named ? map_get(&cgroups->by_number, &number) : NULL;
	if (!cgroup) {
		if (named)
			map_remove(&cgroups->by_name, named);
		free(path);
		return 0;
	}
	*cgroup = (struct cgroup){ path, named, key->parent, .users = 1 };
	if (parent)
		parent->users++;
	return *named = number;
}

uint32_t cgroups_get(struct cgroups *cgroups, uint32_t parent, const char *name, size_t length)
{
	struct name_key key = { parent };
	const uint32_t *number;
	struct cgroup *cgroup;

	if (parent)
		memcpy(key.name, name, strnlen(name, min_u64(length, sizeof(key.name))));
	number = map_find(&cgroups->by_name, &key);
	if (!number)
		return add(cgroups, &key);
	cgroup = find(cgroups, *number);
	cgroup->users++;
	cgroup->was_unused = false;
	return *number;
}

void cgroups_put(struct cgroups *cgroups, uint32_t number)
{
	struct cgroup *cgroup = find(cgroups, number);

	if (cgroup)
		cgroup->users--;
}

void cgroups_forget_unused(struct cgroups *cgroups)
{
	struct cgroup *cgroup;

	cgroups->sweeps++;
	map_for_each(&cgroups->by_number, cgroup) {
		if (cgroup->users || !cgroup->was_unused) {
			cgroup->was_unused = !cgroup->users;
			continue;
		}
		cgroups_put(cgroups, cgroup->parent);
		free(cgroup->path);
		map_remove(&cgroups->by_name, cgroup->named);
		map_remove(&cgroups->by_number, cgroup);
	}
}

const char *cgroups_path(const struct cgroups *cgroups, uint32_t number)
{
	const struct cgroup *cgroup = number ? find(cgroups, number) : NULL;

	return cgroup ? cgroup->path : NULL;
}

uint32_t cgroups_parent(const struct cgroups *cgroups, uint32_t number)
{
	const struct cgroup *cgroup = find(cgroups, number);

	return cgroup ? cgroup->parent : 0;
}

void cgroups_init(struct cgroups *cgroups)
{
	*cgroups = (struct cgroups){ MAP_OF(struct name_key, uint32_t),
				     MAP_OF(uint32_t, struct cgroup) };
}

void cgroups_done(struct cgroups *cgroups)
{
	struct cgroup *cgroup;

	map_for_each(&cgroups->by_number, cgroup)
		free(cgroup->path);
	map_clear(&cgroups->by_number);
	map_clear(&cgroups->by_name);
}
