// SPDX-License-Identifier: MIT
#include "flow/jit_code.h"

#include <stdlib.h>

#include "flow/file_key.h"
#include "flow/opcode.h"
#include "util/array.h"
#include "util/map.h"

#define JIT_FILE "[jit]"

/* A look-up that has to pass more overlapping functions than this gives up. */
#define MAX_OVERLAPS 4096

struct listed_function {
	struct function function; /* it owns .symbol */
	uint64_t size;
	uint64_t since;	   /* or 0 if not known */
	uint64_t reach;	   /* the highest end of this function and all before it in the list */
	size_t order;	   /* in the file */
	struct code *code; /* or NULL if the pages have it */
};

struct page_copy {
	uint64_t time;
	uint8_t *bytes;
	bool sealed;
};

/* Each is in time order. */
struct page_copies {
	LIST_OF(struct page_copy) list;
	uint64_t first_freed; /* the time, or 0 */
};

struct page_loss {
	uint64_t time, address; /* pages from there on may have been missed */
};

/* An instruction may end in the next page, so a page is decoded with the start of that one. */
struct page_pair {
	const uint8_t *bytes, *next_bytes;
};

struct jit_code {
	LIST_OF(struct listed_function) functions; /* by address, once .is_sorted */
	bool is_sorted;
	struct map pages; /* an address to its struct page_copies */
	struct map pairs; /* a struct page_pair to its struct code * */
	LIST_OF(struct page_loss) losses;
};

static const struct function unnamed = { "", ANONYMOUS_FILE, .kind = FUNCTION_REST };

static int new_code(struct code **list, uint64_t address, uint32_t size, uint8_t **ret_bytes)
{
	struct ptwho_binary *binary =
		binary_new(&(struct ptwho_binary){ address, .code_bytes = size }, JIT_FILE,
			   &(struct symbol_list){}, ret_bytes);

	return binary ? code_append(list, binary, UINT64_MAX) : -ENOMEM;
}

static int put_function(struct jit_code *jit, const struct ptwho_record *record,
			const void *payload)
{
	const char *name = record_path(record, payload, sizeof(struct ptwho_jit_function));
	size_t code_offset = sizeof(struct ptwho_jit_function) + strlen(name) + 1;
	struct listed_function *listed;
	struct ptwho_jit_function head;
	uint8_t *bytes;

	record_read(&head, sizeof(head), record, payload);
	if (!*name || head.address + head.size <= head.address)
		return 0;
	if (array_reserve(&jit->functions.at, &jit->functions.capacity, jit->functions.count + 1))
		return -ENOMEM;
	listed = &jit->functions.at[jit->functions.count];
	*listed = (struct listed_function){ { strdup(name), JIT_FILE, head.address },
					    head.size,
					    head.since,
					    .order = jit->functions.count++ };
	if (!listed->function.symbol)
		return -ENOMEM;
	if (record->size - code_offset != head.size)
		return 0;
	if (new_code(&listed->code, head.address, head.size, &bytes))
		return -ENOMEM;
	memcpy(bytes, (const char *)payload + code_offset, head.size);
	return 0;
}

static int put_page(struct jit_code *jit, const struct ptwho_record *record, const void *payload)
{
	struct ptwho_code_page page;
	struct page_copies *copies;
	struct page_copy copy;
	size_t at;

	record_read(&page, sizeof(page), record, payload);
	if (page.flags & PTWHO_PAGE_LOST)
		return list_append(&jit->losses, (struct page_loss){ record->time, page.address });
	if (record->size != sizeof(page) + PTWHO_PAGE_BYTES)
		return 0;
	copies = map_get(&jit->pages, &page.address);
	copy = (struct page_copy){ record->time, malloc(PTWHO_PAGE_BYTES),
				   page.flags & PTWHO_PAGE_SEALED };
	if (!copies || !copy.bytes || list_append(&copies->list, copy)) {
		free(copy.bytes);
		return -ENOMEM;
	}
	memcpy(copy.bytes, (const char *)payload + sizeof(page), PTWHO_PAGE_BYTES);
	for (at = copies->list.count - 1; at && copies->list.at[at - 1].time > copy.time; at--)
		copies->list.at[at] = copies->list.at[at - 1];
	copies->list.at[at] = copy;
	if (page.flags & PTWHO_PAGE_FREED)
		copies->first_freed = min_u64(copies->first_freed ?: UINT64_MAX, copy.time);
	return 0;
}

int jit_code_put(struct jit_code *jit, const struct ptwho_record *record, const void *payload)
{
	return record->type == PTWHO_RECORD_CODE_PAGE ? put_page(jit, record, payload) :
							put_function(jit, record, payload);
}

bool jit_code_has_functions(const struct jit_code *jit)
{
	return jit->functions.count;
}

static int compare_functions(const void *left, const void *right)
{
	const struct listed_function *a = left, *b = right;

	if (a->function.address != b->function.address)
		return a->function.address < b->function.address ? -1 : 1;
	return a->order < b->order ? -1 : 1;
}

static void sort_functions(struct jit_code *jit)
{
	struct listed_function *functions = jit->functions.at;
	uint64_t reach = 0;

	jit->is_sorted = true;
	if (jit->functions.count)
		qsort(functions, jit->functions.count, sizeof(*functions), compare_functions);
	for (size_t i = 0; i < jit->functions.count; i++) {
		reach = max_u64(reach, functions[i].function.address + functions[i].size);
		functions[i].reach = reach;
	}
}

static bool is_same(const struct listed_function *a, const struct listed_function *b)
{
	if (a->function.address != b->function.address || a->size != b->size ||
	    strcmp(a->function.symbol, b->function.symbol) != 0)
		return false;
	return !a->code || !b->code ||
	       !memcmp(binary_code(a->code->binary), binary_code(b->code->binary), a->size);
}

/* What the list of functions says of one address. */
struct claims {
	const struct listed_function *latest; /* of those that were loaded by then */
	const struct listed_function *first;  /* of those that were loaded later */
	const struct listed_function *undated;
	bool is_disputed; /* undated functions differ, and nothing says which one ran */
};

static void add_claim(struct claims *claims, const struct listed_function *listed, uint64_t time)
{
	if (!listed->since) {
		claims->is_disputed |= claims->undated && !is_same(claims->undated, listed);
		claims->undated = claims->undated ?: listed;
	} else if (listed->since > time) {
		if (!claims->first || listed->since < claims->first->since)
			claims->first = listed;
	} else if (!claims->latest || listed->since > claims->latest->since) {
		claims->latest = listed;
	}
}

static struct claims find_claims(const struct jit_code *jit, uint64_t time, uint64_t address,
				 struct region *region)
{
	const struct listed_function *functions = jit->functions.at;
	struct claims claims = {};
	size_t at = 0;

	for (size_t high = jit->functions.count; at < high;) {
		size_t middle = (at + high) / 2;

		if (functions[middle].function.address <= address)
			at = middle + 1;
		else
			high = middle;
	}
	if (at < jit->functions.count)
		region_narrow(region, address, functions[at].function.address, 1);
	for (size_t passed = 0; at && functions[at - 1].reach > address; passed++) {
		const struct listed_function *listed = &functions[--at];

		if (passed == MAX_OVERLAPS)
			return (struct claims){ .is_disputed = true };
		if (region_narrow(region, address, listed->function.address, listed->size))
			add_claim(&claims, listed, time);
	}
	if (at)
		region->start = max_u64(region->start, functions[at - 1].reach);
	if (claims.first)
		region->until = min_u64(region->until, claims.first->since - 1);
	return claims;
}

/*
 * Returns the copy that shows @page as it was at @time, or NULL. That is the one made when the page
 * was sealed, or else the next one, unless that is of a later sealing. No copy counts if one
 * between it and @time may have been missed.
 */
static const struct page_copy *find_copy(const struct jit_code *jit, uint64_t page, uint64_t time,
					 bool is_writable, struct region *region)
{
	const struct page_copies *copies = map_find(&jit->pages, &page);
	uint64_t missed_before = 0, missed_after = UINT64_MAX;
	const struct page_copy *before, *after;
	size_t at = 0;

	if (!copies)
		return NULL;
	for (size_t i = 0; i < jit->losses.count; i++) {
		const struct page_loss *loss = &jit->losses.at[i];

		if (loss->address <= page && loss->time <= time)
			missed_before = max_u64(missed_before, loss->time);
		else if (loss->address <= page)
			missed_after = min_u64(missed_after, loss->time);
	}
	for (size_t high = copies->list.count; at < high;) {
		size_t middle = (at + high) / 2;

		if (copies->list.at[middle].time <= time)
			at = middle + 1;
		else
			high = middle;
	}
	before = at ? &copies->list.at[at - 1] : NULL;
	after = at < copies->list.count ? &copies->list.at[at] : NULL;
	region->until = min_u64(region->until, missed_after - 1);
	if (after)
		region->until = min_u64(region->until, after->time - 1);
	if (before && before->sealed && !is_writable && before->time > missed_before)
		return before;
	return after && !after->sealed && after->time < missed_after ? after : NULL;
}

/* Whether the process gave up the code at @page, and may later have had other code there. */
static bool may_be_reused(const struct jit_code *jit, uint64_t page)
{
	const struct page_copies *copies = map_find(&jit->pages, &page);

	if (!copies || !copies->first_freed)
		return false;
	for (size_t i = 0; i < jit->losses.count; i++) {
		if (jit->losses.at[i].address <= page &&
		    jit->losses.at[i].time > copies->first_freed)
			return true;
	}
	return copies->first_freed < copies->list.at[copies->list.count - 1].time;
}

static int use_page(struct jit_code *jit, uint64_t page, struct page_pair pair,
		    struct region *region)
{
	size_t more = pair.next_bytes ? LONGEST_INSTRUCTION : 0;
	struct code **code = map_get(&jit->pairs, &pair);
	uint8_t *bytes;

	if (!code)
		return -ENOMEM;
	if (!*code) {
		if (new_code(code, page, PTWHO_PAGE_BYTES + more, &bytes))
			return -ENOMEM;
		memcpy(bytes, pair.bytes, PTWHO_PAGE_BYTES);
		if (more)
			memcpy(bytes + PTWHO_PAGE_BYTES, pair.next_bytes, more);
	}
	region->code = *code;
	region->base = page;
	return 0;
}

int jit_code_find(struct jit_code *jit, uint64_t time, uint64_t address, bool is_writable,
		  struct region *region)
{
	uint64_t page = address - address % PTWHO_PAGE_BYTES;
	const struct listed_function *listed;
	const struct page_copy *copy, *next;
	struct claims claims;

	if (!jit->is_sorted)
		sort_functions(jit);
	claims = find_claims(jit, time, address, region);
	/* A runtime may list a function only after it has begun to run. */
	listed = claims.latest ?: claims.first;
	/* A perf map does not say which of a page's lives a name is from. */
	if (!listed && !claims.is_disputed && !may_be_reused(jit, page))
		listed = claims.undated;
	region->function = listed ? &listed->function : &unnamed;
	if (listed && listed->code) {
		region->code = listed->code;
		region->base = listed->function.address;
		return 0;
	}
	if (!map_count(&jit->pages))
		return 0;

	region_narrow(region, address, page, PTWHO_PAGE_BYTES);
	copy = find_copy(jit, page, time, is_writable, region);
	/* Where functions have taken turns, a later copy shows only the last of them. */
	if (!copy ||
	    (!copy->sealed && (listed ? claims.latest && claims.first : claims.is_disputed)))
		return 0;
	next = find_copy(jit, page + PTWHO_PAGE_BYTES, time, is_writable, region);
	return use_page(jit, page, (struct page_pair){ copy->bytes, next ? next->bytes : NULL },
			region);
}

struct jit_code *jit_code_new(void)
{
	struct jit_code *jit = calloc(1, sizeof(*jit));

	if (jit) {
		jit->pages = MAP_OF(uint64_t, struct page_copies);
		jit->pairs = MAP_OF(struct page_pair, struct code *);
	}
	return jit;
}

void jit_code_free(struct jit_code *jit)
{
	struct page_copies *copies;
	struct code **code;

	if (!jit)
		return;
	for (size_t i = 0; i < jit->functions.count; i++) {
		free((char *)jit->functions.at[i].function.symbol);
		code_free_list(jit->functions.at[i].code);
	}
	map_for_each(&jit->pages, copies) {
		for (size_t i = 0; i < copies->list.count; i++)
			free(copies->list.at[i].bytes);
		free(copies->list.at);
	}
	map_for_each(&jit->pairs, code)
		code_free_list(*code);
	map_clear(&jit->pages);
	map_clear(&jit->pairs);
	free(jit->functions.at);
	free(jit->losses.at);
	free(jit);
}
