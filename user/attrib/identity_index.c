// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "attrib/identity_index.h"

#define FIRST_SHORTCUTS 256

/* Most slots stay free, since each collision costs a mispredicted branch. */
#define SLOTS_PER_SHORTCUT 3

/* A guest chooses its CR3s, and any number of them may stand for one identity. */
#define MAX_SHORTCUT_SLOTS (1u << 19)

int identity_index_init(struct identity_index *index, size_t memo_bytes,
			const struct selection *selection)
{
	*index = (struct identity_index){
		.identities = { .key_size = sizeof(struct identity),
				.value_size = memo_bytes + sizeof(struct identity_notes) },
		.selection = selection,
		.shortcuts = calloc(FIRST_SHORTCUTS, sizeof(*index->shortcuts)),
		.shortcut_mask = FIRST_SHORTCUTS - 1,
	};
	return index->shortcuts ? 0 : -ENOMEM;
}

void identity_index_done(struct identity_index *index)
{
	map_clear(&index->identities);
	free(index->shortcuts);
}

static void clear_shortcuts(struct identity_index *index)
{
	memset(index->shortcuts, 0, (index->shortcut_mask + 1) * sizeof(*index->shortcuts));
	index->shortcut_count = 0;
}

void identity_index_clear(struct identity_index *index)
{
	map_clear(&index->identities);
	index->host_count = 0;
	clear_shortcuts(index);
}

const struct identity *identity_intern(struct identity_index *index, const struct identity *who)
{
	size_t count = map_count(&index->identities);
	const void *value = map_get(&index->identities, who);

	if (!value)
		return NULL;
	who = map_key(&index->identities, value);
	if (map_count(&index->identities) == count)
		return who;
	identity_notes(who)->selected =
		!index->selection || selection_has_identity(index->selection, who);
	index->host_count += who->where == WHERE_HOST && !who->vm_id;
	return who;
}

static int make_room(struct identity_index *index)
{
	size_t slots = index->shortcut_mask + 1;
	struct shortcut *old = index->shortcuts, *more;

	if (index->shortcut_count * SLOTS_PER_SHORTCUT < slots)
		return 0;
	if (slots == MAX_SHORTCUT_SLOTS) {
		clear_shortcuts(index);
		return 0;
	}
	more = calloc(2 * slots, sizeof(*more));
	if (!more)
		return -ENOMEM;
	index->shortcuts = more;
	index->shortcut_mask = 2 * slots - 1;
	for (size_t i = 0; i < slots; i++) {
		if (old[i].who)
			*shortcut_find(index, old[i].payload, old[i].vmcs) = old[i];
	}
	free(old);
	return 0;
}

struct shortcut *shortcut_add(struct identity_index *index, const struct shortcut *shortcut)
{
	struct shortcut *slot;

	if (make_room(index))
		return NULL;
	slot = shortcut_find(index, shortcut->payload, shortcut->vmcs);
	index->shortcut_count += !slot->who;
	*slot = *shortcut;
	return slot;
}
