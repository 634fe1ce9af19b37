// SPDX-License-Identifier: MIT
#include <stdalign.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "util/map.h"
#include "util/util.h"

#define FIRST_SLOT_BITS 3
#define GOLDEN_RATIO	0x9e3779b97f4a7c15

struct map_entry {
	struct map_entry *older, *newer;
	alignas(8) char value[]; /* and then the key */
};

struct map_slot {
	uint64_t hash;
	struct map_entry *entry; /* NULL if the slot is free */
};

static uint64_t mix(uint64_t value)
{
	unsigned __int128 product = (unsigned __int128)value * GOLDEN_RATIO;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(const void *key, size_t size)
{
	const char *bytes = key;
	uint64_t hash = size, word;

	for (; size >= sizeof(word); size -= sizeof(word), bytes += sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		hash = mix(hash ^ word) + hash;
	}
	for (word = 0; size; size--)
		word = word << 8 | (uint8_t)bytes[size - 1];
	return mix(mix(hash ^ word));
}

/* Such keys have a hash that no other key has, so a look-up need not touch the entry. */
static bool has_word_keys(const struct map *map)
{
	return map->key_size == sizeof(uint32_t) || map->key_size == sizeof(uint64_t);
}

static ALWAYS_INLINE uint64_t hash_key(const struct map *map, const void *key)
{
	uint64_t word;
	uint32_t half;

	if (!has_word_keys(map))
		return hash_bytes(key, map->key_size);
	if (map->key_size == sizeof(half)) {
		memcpy(&half, key, sizeof(half));
		word = half;
	} else {
		memcpy(&word, key, sizeof(word));
	}
	/* Each step can be undone. One product alone would bunch up page addresses. */
	word *= GOLDEN_RATIO;
	return (word ^ word >> 32) * GOLDEN_RATIO;
}

static size_t slot_mask(const struct map *map)
{
	return ((size_t)1 << map->slot_bits) - 1;
}

static size_t home_of(const struct map *map, uint64_t hash)
{
	return hash >> (64 - map->slot_bits);
}

/* The slot that holds @key, or the free one where it belongs. The map must have slots. */
static ALWAYS_INLINE struct map_slot *find_slot(const struct map *map, const void *key,
						uint64_t hash)
{
	for (size_t at = home_of(map, hash);; at = (at + 1) & slot_mask(map)) {
		struct map_slot *slot = &map->slots[at];

		if (!slot->entry)
			return slot;
		if (slot->hash == hash &&
		    (has_word_keys(map) ||
		     !memcmp(map_key(map, slot->entry->value), key, map->key_size)))
			return slot;
	}
}

void *map_find(const struct map *map, const void *key)
{
	struct map_entry *entry =
		map->count ? find_slot(map, key, hash_key(map, key))->entry : NULL;

	return entry ? entry->value : NULL;
}

/* Keeps half of the slots free, so that most look-ups read only one. */
static bool make_room(struct map *map)
{
	struct map old = *map;

	if (map->slots && 2 * map->count <= slot_mask(map))
		return true;
	map->slot_bits = map->slots ? map->slot_bits + 1 : FIRST_SLOT_BITS;
	map->slots = calloc(slot_mask(map) + 1, sizeof(*map->slots));
	if (!map->slots) {
		*map = old;
		return false;
	}
	for (size_t i = 0; old.slots && i <= slot_mask(&old); i++) {
		size_t at = home_of(map, old.slots[i].hash);

		if (!old.slots[i].entry)
			continue;
		while (map->slots[at].entry)
			at = (at + 1) & slot_mask(map);
		map->slots[at] = old.slots[i];
	}
	free(old.slots);
	return true;
}

void *map_get(struct map *map, const void *key)
{
	uint64_t hash = hash_key(map, key);
	struct map_entry *entry = map->count ? find_slot(map, key, hash)->entry : NULL;

	if (entry)
		return entry->value;
	/* calloc() bypasses glibc's cache of freed blocks. */
	entry = make_room(map) ? malloc(sizeof(*entry) + map->value_size + map->key_size) : NULL;
	if (!entry)
		return NULL;
	*entry = (struct map_entry){ map->newest };
	memset(entry->value, 0, map->value_size);
	memcpy(entry->value + map->value_size, key, map->key_size);
	*(map->newest ? &map->newest->newer : &map->oldest) = entry;
	map->newest = entry;
	*find_slot(map, key, hash) = (struct map_slot){ hash, entry };
	map->count++;
	return entry->value;
}

void map_remove(struct map *map, void *value)
{
	struct map_entry *entry = container_of(value, struct map_entry, value);
	const void *key = map_key(map, value);
	size_t hole = find_slot(map, key, hash_key(map, key)) - map->slots, mask = slot_mask(map);

	/* A look-up ends at a free slot, so those that it must get past the hole move into it. */
	for (size_t at = (hole + 1) & mask; map->slots[at].entry; at = (at + 1) & mask) {
		if (((at - home_of(map, map->slots[at].hash)) & mask) >= ((at - hole) & mask)) {
			map->slots[hole] = map->slots[at];
			hole = at;
		}
	}
	map->slots[hole].entry = NULL;

	*(entry->older ? &entry->older->newer : &map->oldest) = entry->newer;
	*(entry->newer ? &entry->newer->older : &map->newest) = entry->older;
	free(entry);
	/* An empty map holds no memory, so removing every value is as good as clearing it. */
	if (!--map->count)
		map_clear(map);
}

void map_clear(struct map *map)
{
	for (struct map_entry *entry = map->oldest, *next; entry; entry = next) {
		next = entry->newer;
		free(entry);
	}
	free(map->slots);
	*map = (struct map){ .key_size = map->key_size, .value_size = map->value_size };
}

void *map_next(const struct map *map, const void *value)
{
	struct map_entry *entry =
		value ? container_of(value, struct map_entry, value)->newer : map->oldest;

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
