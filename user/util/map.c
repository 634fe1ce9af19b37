// SPDX-License-Identifier: MIT
#include <stdalign.h>
#include <stdlib.h>

#define HASH_NONFATAL_OOM	       1
#define HASH_FUNCTION(key, size, hash) ((hash) = hash_bytes((const char *)(key), size))
#include <uthash.h>

/* Each step along a chain misses the cache, so the table grows sooner than uthash's 10. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 6U

#include "util/map.h"
#include "util/util.h"

struct map_entry {
	UT_hash_handle hh;
	alignas(8) char value[]; /* and then the key */
};

static uint64_t mix(uint64_t value)
{
	unsigned __int128 product = (unsigned __int128)value * 0x9e3779b97f4a7c15;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* A word at a time, where uthash's own takes a byte. */
static unsigned int hash_bytes(const char *bytes, size_t size)
{
	uint64_t hash = size, word;

	for (; size >= sizeof(word); size -= sizeof(word), bytes += sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		hash = mix(hash ^ word);
	}
	for (word = 0; size; size--)
		word = word << 8 | (uint8_t)bytes[size - 1];
	return (unsigned int)mix(mix(hash ^ word));
}

static struct map_entry *entry_of(const void *value)
{
	return container_of(value, struct map_entry, value);
}

void *map_find(const struct map *map, const void *key)
{
	struct map_entry *entry;

	HASH_FIND(hh, map->entries, key, map->key_size, entry);
	return entry ? entry->value : NULL;
}

void *map_get(struct map *map, const void *key)
{
	void *value = map_find(map, key);
	struct map_entry *entry;

	if (value)
		return value;

	entry = calloc(1, sizeof(*entry) + map->value_size + map->key_size);
	if (!entry)
		return NULL;
	memcpy(entry->value + map->value_size, key, map->key_size);
	HASH_ADD_KEYPTR(hh, map->entries, entry->value + map->value_size, map->key_size, entry);
	if (!entry->hh.tbl) {
		free(entry);
		return NULL;
	}
	return entry->value;
}

void map_remove(struct map *map, void *value)
{
	struct map_entry *entry = entry_of(value);

	HASH_DELETE(hh, map->entries, entry);
	free(entry);
}

void map_clear(struct map *map)
{
	struct map_entry *entry = map->entries;

	HASH_CLEAR(hh, map->entries);
	while (entry) {
		struct map_entry *next = entry->hh.next;

		free(entry);
		entry = next;
	}
}

size_t map_count(const struct map *map)
{
	return HASH_COUNT(map->entries);
}

const void *map_key(const struct map *map, const void *value)
{
	return (const char *)value + map->value_size;
}

void *map_next(const struct map *map, const void *value)
{
	struct map_entry *entry = value ? entry_of(value)->hh.next : map->entries;

	return entry ? entry->value : NULL;
}

void *map_sorted(const struct map *map, int (*compare)(const void *, const void *),
		 size_t *ret_count)
{
	void **values = calloc(map_count(map) + 1, sizeof(*values)), *value;
	size_t count = 0;

	if (!values)
		return NULL;
	map_for_each(map, value)
		values[count++] = value;
	qsort(values, count, sizeof(*values), compare);
	*ret_count = count;
	return values;
}
