// SPDX-License-Identifier: MIT
#include "flow/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"
#include "util/map.h"
#include "util/util.h"

/* That many blocks take about 150 MB, in each thread. */
#define MAX_BLOCKS (1u << 20)

#define MODES 4

/* Each function of a JIT compiler is a region of its own, and they are searched in turn. */
#define MAX_REGIONS 256

/* A binary mapped at one address. Address spaces that map it at the same address share blocks. */
struct section {
	const struct code *code;
	uint64_t start, last, base;
	const struct function *function;
};

struct loaded_region {
	struct region region;
	uint32_t section;
};

/*
 * The cached regions of the kernel or the user half of the address space. The halves are
 * invalidated separately, so the kernel's survives a switch between processes.
 */
struct half {
	uint64_t key[2];
	uint64_t since, until;
	uint64_t stamp;
	LIST_OF(struct loaded_region) regions;
};

struct block_key {
	uint64_t ip;
	uint32_t section, mode;
};

struct memory {
	struct view view;
	struct code_map *code_map;
	struct block_reader *reader;
	struct map section_ids; /* by struct section */
	LIST_OF(struct section) sections;
	struct map blocks;
	struct block blind;

	struct half worlds[2][2], *halves; /* [guest][kernel]; and the pair in use */
	const struct identity *who;
	uint64_t time, last_stamp;
	uint8_t mode;
};

static void enter_half(struct memory *memory, bool kernel, uint64_t vm, uint64_t space)
{
	struct half *half = &memory->halves[kernel];

	if (!half->stamp || half->key[0] != vm || half->key[1] != space ||
	    memory->time < half->since || memory->time > half->until) {
		half->key[0] = vm;
		half->key[1] = space;
		half->since = memory->time;
		half->until = UINT64_MAX;
		half->stamp = ++memory->last_stamp * MODES;
		half->regions.count = 0;
	}
	memory->view.stamps[kernel] = half->stamp + memory->mode;
	memory->view.until = min_u64(memory->view.until, half->until);
}

void memory_enter(struct memory *memory, const struct identity *who, uint64_t time, uint8_t mode)
{
	bool guest = who->where == WHERE_GUEST;
	uint64_t vm = guest ? who->vm_id ?: who->vmcs : who->where;

	memory->halves = memory->worlds[guest];
	memory->who = who;
	memory->time = time;
	memory->mode = mode;
	memory->view.until = UINT64_MAX;
	enter_half(memory, true, vm, 0);
	enter_half(memory, false, vm, who->space_id);
}

void memory_trim(struct memory *memory)
{
	if (map_count(&memory->blocks) < MAX_BLOCKS)
		return;
	map_clear(&memory->blocks);
	memset(memory->view.recent, 0, sizeof(memory->view.recent));
}

static int find_section(struct memory *memory, struct loaded_region *loaded)
{
	const struct region *region = &loaded->region;
	struct section section = { region->code, region->start, region->last, region->base,
				   region->function };
	uint32_t *id = map_get(&memory->section_ids, &section);

	if (!id || (!*id && list_append(&memory->sections, section)))
		return -ENOMEM;
	*id = *id ?: memory->sections.count;
	loaded->section = *id - 1;
	return 0;
}

/* Moves the region that holds @address to the front of @half, looking it up if it is not there. */
static int find_region(struct memory *memory, struct half *half, uint64_t address)
{
	struct loaded_region found = {};
	size_t at = 0;
	int err;

	while (at < half->regions.count && (address < half->regions.at[at].region.start ||
					    address > half->regions.at[at].region.last))
		at++;
	if (at == half->regions.count) {
		err = code_map_find(memory->code_map, memory->who, memory->time, address,
				    &found.region);
		if (!err && found.region.code)
			err = find_section(memory, &found);
		if (at == MAX_REGIONS)
			half->regions.count = --at;
		if (err || (err = list_append(&half->regions, found)))
			return err;
		half->since = memory->time;
		half->until = min_u64(half->until, found.region.until);
		memory->view.until = min_u64(memory->view.until, half->until);
	}
	if (at) {
		found = half->regions.at[at];
		memmove(half->regions.at + 1, half->regions.at, at * sizeof(found));
		half->regions.at[0] = found;
	}
	return 0;
}

/* Decodes @block, but only the instructions that begin within its first @max_bytes bytes. */
static void read_block(struct memory *memory, struct block *block, uint64_t max_bytes)
{
	const struct section *section = &memory->sections.at[block->section];
	const struct ptwho_binary *binary = section->code->binary;
	uint64_t offset = block->ip - section->base;
	uint32_t end = binary->code_bytes;

	block->function = section->function ?: code_function(section->code, offset, &end);
	block->arrival = block->function->kind == FUNCTION_SWITCH ? 0 : MOVE_PLAIN;
	if (block->function->kind <= FUNCTION_SWITCH &&
	    block->function->address == binary->address + offset)
		block->arrival |= MOVE_AT_ENTRY;
	max_bytes = min_u64(max_bytes, min_u64(end - offset, section->last - block->ip + 1));
	block_read(memory->reader,
		   &(struct block_source){ binary_code(binary) + offset, max_bytes,
					   binary->code_bytes - offset },
		   block);
}

int memory_find(struct memory *memory, uint64_t ip, struct block **ret)
{
	struct half *half = &memory->halves[is_kernel_address(ip)];
	int err = find_region(memory, half, ip);
	const struct loaded_region *loaded = half->regions.at;
	struct block *block;

	if (err)
		return err;
	if (!loaded->region.code) {
		memory->blind = (struct block){ .function = loaded->region.blind,
						.ip = ip,
						.exit = EXIT_BLIND };
		*ret = &memory->blind;
		return 0;
	}

	block = map_get(&memory->blocks, &(struct block_key){ ip, loaded->section, memory->mode });
	if (!block)
		return -ENOMEM;
	if (!block->function) {
		*block = (struct block){ .ip = ip,
					 .section = loaded->section,
					 .mode = memory->mode };
		read_block(memory, block, UINT64_MAX);
	}
	*view_slot(&memory->view, ip) =
		(struct recent_block){ ip, half->stamp + memory->mode, block };
	*ret = block;
	return 0;
}

int memory_count_before(struct memory *memory, const struct block *block, uint64_t ip)
{
	struct block part = *block;

	if (ip == block->ip)
		return 0;
	read_block(memory, &part, ip - block->ip);
	return part.exit != EXIT_BROKEN && part.next_ip == ip ? (int)part.instructions : -1;
}

uint64_t memory_next_instruction(struct memory *memory, const struct block *block, uint64_t ip)
{
	struct block part = *block;

	part.ip = ip;
	read_block(memory, &part, 1);
	return part.exit == EXIT_BROKEN ? ip : part.next_ip;
}

const struct code *memory_code_of(const struct memory *memory, const struct block *block,
				  uint32_t *ret_offset)
{
	const struct section *section = &memory->sections.at[block->section];

	*ret_offset = block->ip - section->base;
	return section->code;
}

struct view *memory_view(struct memory *memory)
{
	return &memory->view;
}

struct memory *memory_new(struct code_map *code_map)
{
	struct memory *memory = calloc(1, sizeof(*memory));

	if (!memory)
		return NULL;
	memory->code_map = code_map;
	memory->section_ids = MAP_OF(struct section, uint32_t);
	memory->blocks = MAP_OF(struct block_key, struct block);
	memory->reader = block_reader_new();
	if (memory->reader)
		return memory;
	free(memory);
	return NULL;
}

void memory_free(struct memory *memory)
{
	if (!memory)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(memory->worlds); i++) {
		free(memory->worlds[i][false].regions.at);
		free(memory->worlds[i][true].regions.at);
	}
	block_reader_free(memory->reader);
	map_clear(&memory->section_ids);
	map_clear(&memory->blocks);
	free(memory->sections.at);
	free(memory);
}
