// SPDX-License-Identifier: MIT
#include "flow/binary.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"
#include "util/util.h"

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

struct ptwho_binary *binary_new(const struct ptwho_binary *head, const char *name,
				const struct symbol_list *list, uint8_t **ret_code)
{
	uint64_t end = head->address + head->code_bytes, name_bytes = strlen(name) + 1;
	size_t first = count_below(list, head->address), last = count_below(list, end);
	struct ptwho_binary sized = *head, *binary;
	struct ptwho_symbol *symbol;
	char *names, *next;

	for (size_t i = first; i < last; i++)
		name_bytes += strlen(list->symbols[i].name) + 1;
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
	*ret_code = (uint8_t *)next;
	return binary;
}
