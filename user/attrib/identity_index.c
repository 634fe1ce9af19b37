// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "attrib/identity_index.h"

#define FIRST_SLOTS 16

/* Most slots stay free, since each collision costs a mispredicted branch. */
#define SLOTS_PER_SHORTCUT 6

void identity_index_init(struct identity_index *index, size_t memo_bytes,
			 const struct selection *selection)
{
	*index = (struct identity_index){
		.identities = { .key_size = sizeof(struct identity),
				.value_size = memo_bytes + sizeof(struct identity_notes) },
		.selection = selection,
		.shortcuts = MAP_OF(uint64_t, struct shortcuts),
	};
}

void identity_index_clear(struct identity_index *index)
{
	struct shortcuts *table;

	map_for_each(&index->shortcuts, table)
		free(table->slots);
	map_clear(&index->shortcuts);
	map_clear(&index->identities);
	index->host_count = index->shortcut_count = 0;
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
	identity_notes(who)->is_named = identity_notes(who)->selected && index->selection &&
					selection_names_someone(index->selection);
	index->host_count += who->where == WHERE_HOST && !who->vm_id;
	return who;
}

static int resize(struct shortcuts *table, uint32_t slots)
{
	struct shortcuts old = *table;
	struct shortcut *more = calloc(slots, sizeof(*more));

	if (!more)
		return -ENOMEM;
	table->slots = more;
	table->mask = slots - 1;
	table->shift = __builtin_clzll(table->mask);
	for (size_t i = 0; old.slots && i <= old.mask; i++) {
		if (old.slots[i].who)
			*shortcut_find(table, old.slots[i].payload) = old.slots[i];
	}
	free(old.slots);
	return 0;
}

struct shortcuts *shortcuts_of(struct identity_index *index, uint64_t vmcs)
{
	struct shortcuts *table = map_get(&index->shortcuts, &vmcs);

	if (!table || table->slots)
		return table;
	index->shortcut_count++;
	return resize(table, FIRST_SLOTS) ? NULL : table;
}

struct shortcut *shortcut_add(struct identity_index *index, struct shortcuts *table,
			      const struct shortcut *shortcut)
{
	struct shortcut *slot;

	if (table->count * SLOTS_PER_SHORTCUT > table->mask && resize(table, 2 * (table->mask + 1)))
		return NULL;
	slot = shortcut_find(table, shortcut->payload);
	table->count += !slot->who;
	index->shortcut_count += !slot->who;
	*slot = *shortcut;
	return slot;
}
