// SPDX-License-Identifier: MIT
#include "flow/binary.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"
#include "util/util.h"

#define CALL_SITE_BYTES sizeof(struct ptwho_call_site)

static bool call_sites_fit(const struct ptwho_binary *binary)
{
	const struct ptwho_call_site *end = (const void *)binary_code(binary);

	return binary->name_bytes % sizeof(uint32_t) == 0 && binary->name_bytes > CALL_SITE_BYTES &&
	       end[-1].offset < binary->name_bytes / CALL_SITE_BYTES;
}

bool binary_is_sound(const struct ptwho_binary *binary, uint64_t size)
{
	const struct ptwho_symbol *symbols = binary_symbols(binary);
	uint64_t reached = 0;

	if (size < sizeof(*binary) || size != binary_size(binary) || !binary->code_bytes ||
	    !binary->name_bytes || binary_names(binary)[binary->name_bytes - 1] ||
	    binary->build_id_size > sizeof(binary->build_id) ||
	    binary->address + binary->code_bytes < binary->address ||
	    binary->offset + binary->code_bytes < binary->offset)
		return false;
	if (binary->flags & PTWHO_BINARY_CALL_SITES && !call_sites_fit(binary))
		return false;
	for (uint32_t i = 0; i < binary->symbols; i++) {
		if (symbols[i].offset < reached || symbols[i].name >= binary->name_bytes)
			return false;
		reached = (uint64_t)symbols[i].offset + symbols[i].size;
	}
	return reached <= binary->code_bytes;
}

int symbol_list_add(struct symbol_list *list, struct symbol_draft symbol)
{
	if (array_reserve(&list->symbols, &list->capacity, list->count + 1))
		return -ENOMEM;
	list->symbols[list->count++] = symbol;
	return 0;
}

int symbol_list_add_call_site(struct symbol_list *list, struct call_site_draft call_site)
{
	if (array_reserve(&list->call_sites, &list->call_site_capacity, list->call_site_count + 1))
		return -ENOMEM;
	list->call_sites[list->call_site_count++] = call_site;
	return 0;
}

static int compare_call_sites(const void *left, const void *right)
{
	const struct call_site_draft *a = left, *b = right;

	return (a->address > b->address) - (a->address < b->address);
}

/*
 * By address and rank. Among aliases, the best known has the fewest leading underscores: write, not
 * __libc_write.
 */
static int compare_symbols(const void *left, const void *right)
{
	const struct symbol_draft *a = left, *b = right;
	int order;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	order = (int)strspn(a->name, "_") - (int)strspn(b->name, "_");
	if (!order)
		order = (int)strcspn(a->name, "@") - (int)strcspn(b->name, "@");
	return order ?: strcmp(a->name, b->name);
}

void symbol_list_sort(struct symbol_list *list)
{
	size_t kept = 0;

	if (list->count)
		qsort(list->symbols, list->count, sizeof(*list->symbols), compare_symbols);
	for (size_t i = 0; i < list->count; i++) {
		if (!kept || list->symbols[i].address != list->symbols[kept - 1].address)
			list->symbols[kept++] = list->symbols[i];
	}
	list->count = kept;
	if (list->call_site_count)
		qsort(list->call_sites, list->call_site_count, sizeof(*list->call_sites),
		      compare_call_sites);
}

static size_t count_below(const struct symbol_list *list, uint64_t address)
{
	size_t low = 0, high = list->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (list->symbols[middle].address < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Counts the call sites in the range of @head and, unless @to is NULL, writes them there. */
static uint32_t place_call_sites(const struct ptwho_binary *head, const struct symbol_list *list,
				 struct ptwho_call_site *to)
{
	uint32_t count = 0;

	for (size_t i = 0; i < list->call_site_count; i++) {
		const struct call_site_draft *draft = &list->call_sites[i];
		uint64_t offset = draft->address - head->address;
		uint64_t pad = draft->landing_pad - head->address;

		if (offset >= head->code_bytes || pad >= head->code_bytes)
			continue;
		if (to)
			to[count] = (struct ptwho_call_site){ offset, draft->size, pad };
		count++;
	}
	if (to)
		to[count] = (struct ptwho_call_site){ count };
	return count;
}

struct ptwho_binary *binary_new(const struct ptwho_binary *head, const char *name,
				const struct symbol_list *list, uint8_t **ret_code)
{
	uint64_t end = head->address + head->code_bytes, name_bytes = strlen(name) + 1;
	size_t first = count_below(list, head->address), last = count_below(list, end);
	uint64_t call_sites = place_call_sites(head, list, NULL);
	struct ptwho_binary sized = *head, *binary;
	struct ptwho_symbol *symbol;
	char *names, *next;

	for (size_t i = first; i < last; i++)
		name_bytes += strlen(list->symbols[i].name) + 1;
	sized.flags &= ~PTWHO_BINARY_CALL_SITES;
	if (call_sites) {
		sized.flags |= PTWHO_BINARY_CALL_SITES;
		name_bytes += -name_bytes % sizeof(uint32_t) + (call_sites + 1) * CALL_SITE_BYTES;
	}
	sized.symbols = last - first;
	sized.name_bytes = name_bytes;
	if (end < head->address || max_u64(name_bytes, binary_size(&sized)) > MAX_BINARY_BYTES)
		return NULL;
	binary = malloc(binary_size(&sized));
	if (!binary)
		return NULL;

	*binary = sized;
	symbol = (void *)(binary + 1);
	names = (char *)(symbol + binary->symbols);
	next = stpcpy(names, name) + 1;
	for (size_t i = first; i < last; i++) {
		const struct symbol_draft *draft = &list->symbols[i];
		uint64_t room = (i + 1 < last ? draft[1].address : end) - draft->address;

		*symbol++ =
			(struct ptwho_symbol){ draft->address - head->address,
					       min_u64(draft->size ?: room, room), next - names };
		next = stpcpy(next, draft->name) + 1;
	}
	*ret_code = (uint8_t *)names + name_bytes;
	if (call_sites) {
		memset(next, 0, sizeof(uint32_t));
		place_call_sites(head, list,
				 (struct ptwho_call_site *)(void *)*ret_code - call_sites - 1);
	}
	return binary;
}
