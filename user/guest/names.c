// SPDX-License-Identifier: MIT
#include <errno.h>

#include "guest/names.h"

void guest_names_init(struct guest_names *names)
{
	names->spaces = MAP_OF(uint64_t, struct ptwho_guest_space);
	names->user_roots = MAP_OF(uint64_t, uint64_t);
}

void guest_names_clear(struct guest_names *names)
{
	map_clear(&names->spaces);
	map_clear(&names->user_roots);
}

static void remove_space(struct guest_names *names, struct ptwho_guest_space *space)
{
	uint64_t *root;

	if (!space)
		return;
	root = map_find(&names->user_roots, &space->user_root);
	if (root && *root == space->space.root)
		map_remove(&names->user_roots, root);
	map_remove(&names->spaces, space);
}

int guest_names_put(struct guest_names *names, const struct ptwho_guest_space *space)
{
	struct ptwho_guest_space *entry;
	uint64_t *root;

	remove_space(names, map_find(&names->spaces, &space->space.root));
	if (map_count(&names->spaces) >= GUEST_MAX_SPACES)
		return -ENOSPC;
	entry = map_get(&names->spaces, &space->space.root);
	if (!entry)
		return -ENOMEM;
	*entry = *space;
	if (!space->user_root)
		return 0;

	remove_space(names, space->user_root == space->space.root ?
				    NULL :
				    map_find(&names->spaces, &space->user_root));
	root = map_get(&names->user_roots, &space->user_root);
	if (!root)
		return -ENOMEM;
	*root = space->space.root;
	return 0;
}

void guest_names_end(struct guest_names *names, const struct ptwho_space *space)
{
	struct ptwho_guest_space *entry = map_find(&names->spaces, &space->root);

	if (entry && entry->space.id == space->id)
		remove_space(names, entry);
}

const struct ptwho_guest_space *guest_names_find(const struct guest_names *names, uint64_t root)
{
	const struct ptwho_guest_space *space = map_find(&names->spaces, &root);
	const uint64_t *pair = space ? NULL : map_find(&names->user_roots, &root);

	return pair ? map_find(&names->spaces, pair) : space;
}
