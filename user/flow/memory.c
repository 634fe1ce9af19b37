// SPDX-License-Identifier: MIT
#include "flow/memory.h"

#include <stdio.h>
#include <stdlib.h>

#include "util/util.h"

#define PLACE_BITS 13

/* libipt keeps this much mapped, and with it what it has learnt of the code's blocks. */
#define SECTION_CACHE_BYTES (1ull << 30)

/* It searches its sections one by one, so past this many we start anew. */
#define MOST_SECTIONS 4096

struct loaded_region {
	struct region region;
	uint64_t serial;
};

/* The kernel's or the user's addresses. Each half is emptied by itself. */
struct half {
	uint64_t key[2];
	uint64_t since, until;
	LIST_OF(struct loaded_region) regions;
};

struct world {
	struct pt_image *image;
	struct half halves[2];
};

struct section_key {
	const struct code *code;
	uint64_t start, last, base;
};

struct known_place {
	uint64_t address, serial;
	struct place place;
};

struct memory {
	struct atlas *atlas;
	struct pt_image_section_cache *cache;
	struct map sections; /* struct section_key to libipt's id */
	struct world worlds[2], *world;
	const struct identity *who;
	uint64_t time;
	uint64_t first_serial; /* of the sections in this cache */
	struct known_place places[1 << PLACE_BITS];
};

/* libipt never sees a PIP, so it matches any CR3. Ours only tells the halves apart. */
static struct pt_asid asid_of(bool kernel)
{
	return (struct pt_asid){ sizeof(struct pt_asid), kernel, pt_asid_no_vmcs };
}

static void empty_half(struct world *world, bool kernel, uint64_t time)
{
	struct half *half = &world->halves[kernel];
	struct pt_asid asid = asid_of(kernel);

	if (half->regions.count)
		pt_image_remove_by_asid(world->image, &asid);
	half->regions.count = 0;
	half->since = time;
	half->until = UINT64_MAX;
}

static inline bool enter_half(struct world *world, bool kernel, uint64_t vm, uint64_t space,
			      uint64_t time)
{
	struct half *half = &world->halves[kernel];

	if (likely(half->key[0] == vm && half->key[1] == space && time >= half->since &&
		   time <= half->until))
		return false;
	empty_half(world, kernel, time);
	half->key[0] = vm;
	half->key[1] = space;
	return true;
}

bool memory_enter(struct memory *memory, const struct identity *who, uint64_t time)
{
	bool guest = who->where == WHERE_GUEST;
	uint64_t vm = guest ? who->vm_id ?: who->vmcs : who->where;
	struct world *world = &memory->worlds[guest];
	bool changed = world != memory->world;

	memory->world = world;
	memory->who = who;
	memory->time = time;
	changed |= enter_half(world, true, vm, 0, time);
	return enter_half(world, false, vm, who->space_id, time) || changed;
}

struct pt_image *memory_image(const struct memory *memory)
{
	return memory->world->image;
}

static int renew_cache(struct memory *memory)
{
	for (size_t i = 0; i < ARRAY_SIZE(memory->worlds); i++) {
		empty_half(&memory->worlds[i], false, memory->time);
		empty_half(&memory->worlds[i], true, memory->time);
	}
	memory->first_serial += MOST_SECTIONS;
	map_clear(&memory->sections);
	pt_iscache_free(memory->cache);
	memory->cache = pt_iscache_alloc(NULL);
	return memory->cache && !pt_iscache_set_limit(memory->cache, SECTION_CACHE_BYTES) ? 0 :
											    -ENOMEM;
}

static int load_section(struct memory *memory, struct loaded_region *loaded)
{
	const struct region *region = &loaded->region;
	struct section_key key = { region->code, region->start, region->last, region->base };
	struct pt_asid asid = asid_of(is_kernel_address(region->start));
	int *id = map_get(&memory->sections, &key);
	char path[32];

	if (!id)
		return -ENOMEM;
	if (*id <= 0) {
		snprintf(path, sizeof(path), "/proc/self/fd/%d", region->code->fd);
		*id = pt_iscache_add_file(memory->cache, path, region->start - region->base,
					  region->last - region->start + 1, region->start);
	}
	if (*id < 0)
		return *id == -pte_nomem ? -ENOMEM : -EMFILE;
	loaded->serial = memory->first_serial + *id;
	return pt_image_add_cached(memory->world->image, memory->cache, *id, &asid) ? -ENOMEM : 0;
}

/* Brings the region of @address to the front of its half. */
static int find_region(struct memory *memory, struct half *half, uint64_t address)
{
	struct loaded_region found = {};
	size_t at = 0;
	int err = 0;

	while (at < half->regions.count && (address < half->regions.at[at].region.start ||
					    address > half->regions.at[at].region.last))
		at++;
	if (at == half->regions.count) {
		if (map_count(&memory->sections) == MOST_SECTIONS)
			err = renew_cache(memory);
		err = err   ?:
			      atlas_find(memory->atlas, memory->who, memory->time, address,
					 &found.region);
		if (!err && found.region.code)
			err = load_section(memory, &found);
		if (err || (err = list_append(&half->regions, found)))
			return err;
		half->since = memory->time;
		half->until = min_u64(half->until, found.region.until);
		at = half->regions.count - 1;
	}
	if (at) {
		found = half->regions.at[at];
		memmove(half->regions.at + 1, half->regions.at, at * sizeof(found));
		half->regions.at[0] = found;
	}
	return 0;
}

static struct place place_in(const struct region *region, uint64_t address)
{
	const struct ptwho_binary *binary = region->code->binary;
	uint64_t first = region->start - region->base;
	uint32_t start, end;
	const struct function *function =
		code_function(region->code, address - region->base, &start, &end);

	start = max_u64(start, first);
	end = min_u64(end, region->last - region->base + 1);
	return (struct place){ region->base + start, end - start, function,
			       binary_code(binary) + start, binary->code_bytes - start };
}

int memory_find(struct memory *memory, uint64_t address, struct place *ret)
{
	struct half *half = &memory->world->halves[is_kernel_address(address)];
	struct known_place *known =
		&memory->places[address * 0x9e3779b97f4a7c15 >> (64 - PLACE_BITS)];
	int err = find_region(memory, half, address);
	const struct loaded_region *loaded = half->regions.at;

	if (err)
		return err;
	if (!loaded->region.code) {
		*ret = (struct place){ .function = loaded->region.blind };
		return 0;
	}
	if (known->address != address || known->serial != loaded->serial)
		*known = (struct known_place){ address, loaded->serial,
					       place_in(&loaded->region, address) };
	*ret = known->place;
	return 0;
}

struct memory *memory_new(struct atlas *atlas)
{
	struct memory *memory = calloc(1, sizeof(*memory));

	if (!memory)
		return NULL;
	memory->atlas = atlas;
	memory->sections = MAP_OF(struct section_key, int);
	memory->worlds[0].image = pt_image_alloc(NULL);
	memory->worlds[1].image = pt_image_alloc(NULL);
	if (memory->worlds[0].image && memory->worlds[1].image && !renew_cache(memory))
		return memory;
	memory_free(memory);
	return NULL;
}

void memory_free(struct memory *memory)
{
	if (!memory)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(memory->worlds); i++) {
		pt_image_free(memory->worlds[i].image);
		free(memory->worlds[i].halves[0].regions.at);
		free(memory->worlds[i].halves[1].regions.at);
	}
	pt_iscache_free(memory->cache);
	map_clear(&memory->sections);
	free(memory);
}
