/* SPDX-License-Identifier: MIT */
/*
 * A hash map. It owns its values, which keep their addresses until they are removed. Keys are
 * compared as bytes, so a key struct must have no padding. Any number of threads may read one.
 *
 * Attribution makes millions of look-ups a second, so it is an open table: a chained one such as
 * uthash misses the cache three or four times for each.
 */
#ifndef UTIL_MAP_H
#define UTIL_MAP_H

#include <stddef.h>
#include <stdint.h>

struct map {
	struct map_slot *slots;
	struct map_entry *oldest, *newest;
	size_t count;
	unsigned int slot_bits;
	size_t key_size;
	size_t value_size;
};

#define MAP_OF(key_type, value_type) \
	((struct map){ .key_size = sizeof(key_type), .value_size = sizeof(value_type) })

void *map_find(const struct map *map, const void *key);

/* Finds the value, or adds one that is all zeros. NULL if memory ran out. */
void *map_get(struct map *map, const void *key);

void map_remove(struct map *map, void *value);
void map_clear(struct map *map);

static inline size_t map_count(const struct map *map)
{
	return map->count;
}

/* A value's key follows it in memory. */
static inline const void *map_key(const struct map *map, const void *value)
{
	return (const char *)value + map->value_size;
}

uint64_t hash_bytes(const void *key, size_t size);

/* The value added after @value, or the first if that is NULL. */
void *map_next(const struct map *map, const void *value);

/* An array of pointers to the values, in @compare's order, for the caller to free; or NULL. */
void *map_sorted(const struct map *map, int (*compare)(const void *, const void *),
		 size_t *ret_count);

/* In the order of insertion. The body may remove @value. */
#define map_for_each(map, value)                       \
	for (void *value##_next = map_next(map, NULL); \
	     ((value) = value##_next) && (value##_next = map_next(map, value), 1);)

#endif /* UTIL_MAP_H */
