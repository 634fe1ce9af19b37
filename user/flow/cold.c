// SPDX-License-Identifier: MIT
/*
 * A part's name usually leads to its function. But static functions can share a name, and of a
 * function's aliases we keep only one. Then the part belongs to the function that jumps to it.
 */
#include "flow/cold.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/map.h"
#include "util/util.h"

#define SUFFIX ".cold"

#define JMP_NEAR 0xe9
#define TWO_BYTE 0x0f
#define JCC_NEAR 0x80 /* after TWO_BYTE, with the condition in the low four bits */

/* The functions that bear the name from which a part's is made. */
struct namesakes {
	struct function *last;
	unsigned int count;
};

/* The length of the name before ".cold" or ".cold.2", or 0 if @function is no such part. */
static size_t stem_length(const struct function *function)
{
	const char *suffix = strstr(function->symbol, SUFFIX), *rest;

	if (!suffix)
		return 0;
	rest = suffix + strlen(SUFFIX);
	return rest[strspn(rest, ".0123456789")] ? 0 : suffix - function->symbol;
}

static void join(struct function *whole, struct function *part)
{
	part->whole = whole;
	part->next_part = whole->next_part;
	whole->next_part = part;
}

/* @names is keyed by the hash of a name. */
static int count_namesakes(struct code *code, struct map *names)
{
	struct function *end = code->functions + code->binary->symbols;

	for (struct function *part = code->functions; part < end; part++) {
		size_t length = stem_length(part);

		if (length && !map_get(names, &(uint64_t){ hash_bytes(part->symbol, length) }))
			return -ENOMEM;
	}
	for (struct function *whole = code->functions; map_count(names) && whole < end; whole++) {
		uint64_t hash = hash_bytes(whole->symbol, strlen(whole->symbol));
		struct namesakes *namesakes = map_find(names, &hash);

		if (namesakes)
			*namesakes = (struct namesakes){ whole, namesakes->count + 1 };
	}
	return 0;
}

/* Looks at bytes and not at instructions, so only a jump to the very start of a part counts. */
static void join_by_jumps(struct code *code, const struct map *orphans, uint32_t index)
{
	const struct ptwho_symbol *symbol = &binary_symbols(code->binary)[index];
	const uint8_t *bytes = binary_code(code->binary);

	for (uint32_t at = symbol->offset + 1; at + 4 < symbol->offset + symbol->size + 1; at++) {
		struct function **part;
		uint32_t target;

		if (bytes[at - 1] != JMP_NEAR &&
		    ((bytes[at - 1] & 0xf0) != JCC_NEAR || at == 1 || bytes[at - 2] != TWO_BYTE))
			continue;
		memcpy(&target, bytes + at, sizeof(target));
		target += at + sizeof(target);
		if (target - symbol->offset < symbol->size)
			continue;
		part = map_find(orphans, &target);
		if (part && !(*part)->whole)
			join(&code->functions[index], *part);
	}
}

/* Adds the parts for which that fails to @orphans, by their offsets in the code. */
static int join_by_names(struct code *code, const struct map *names, struct map *orphans)
{
	for (uint32_t i = 0; i < code->binary->symbols; i++) {
		struct function *part = &code->functions[i], **orphan;
		size_t length = stem_length(part);
		const struct namesakes *namesakes;

		if (!length)
			continue;
		namesakes = map_find(names, &(uint64_t){ hash_bytes(part->symbol, length) });
		if (namesakes->count == 1 && !stem_length(namesakes->last)) {
			join(namesakes->last, part);
			continue;
		}
		orphan = map_get(orphans, &binary_symbols(code->binary)[i].offset);
		if (!orphan)
			return -ENOMEM;
		*orphan = part;
	}
	return 0;
}

int cold_join_parts(struct code *code)
{
	struct map names = MAP_OF(uint64_t, struct namesakes);
	struct map orphans = MAP_OF(uint32_t, struct function *);
	int err = count_namesakes(code, &names);

	if (!err && map_count(&names))
		err = join_by_names(code, &names, &orphans);
	for (uint32_t i = 0; !err && map_count(&orphans) && i < code->binary->symbols; i++) {
		if (!stem_length(&code->functions[i]))
			join_by_jumps(code, &orphans, i);
	}
	map_clear(&names);
	map_clear(&orphans);
	return err;
}
