// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "attrib/past.h"
#include "util/array.h"
#include "util/util.h"

struct version {
	struct instant replaced;
	void *value; /* or NULL if the key was absent */
};

struct versions {
	struct version *list;
	size_t count, capacity;
};

void past_init(struct past *past, size_t key_size, size_t value_size)
{
	*past = (struct past){ { .key_size = key_size, .value_size = sizeof(struct versions) },
			       value_size };
}

void past_clear(struct past *past)
{
	struct versions *versions;

	map_for_each(&past->keys, versions) {
		for (size_t i = 0; i < versions->count; i++)
			free(versions->list[i].value);
		free(versions->list);
	}
	map_clear(&past->keys);
}

int past_save(struct past *past, const void *key, const void *value, struct instant at)
{
	struct versions *versions = map_get(&past->keys, key);
	void *copy = NULL;

	if (!versions || array_reserve(&versions->list, &versions->capacity, versions->count + 1))
		return -ENOMEM;
	if (value) {
		copy = malloc(past->value_size);
		if (!copy)
			return -ENOMEM;
		memcpy(copy, value, past->value_size);
	}
	versions->list[versions->count++] = (struct version){ at, copy };
	return 0;
}

const void *past_search(const struct past *past, const void *key, struct viewpoint *view,
			const void *latest)
{
	const struct versions *versions = map_find(&past->keys, key);
	size_t low = 0, high = versions ? versions->count : 0;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (instant_is_after(versions->list[middle].replaced, view->at))
			high = middle;
		else
			low = middle + 1;
	}
	if (!versions || low == versions->count)
		return latest;
	view->until = min_u64(view->until, versions->list[low].replaced.time);
	return versions->list[low].value;
}
