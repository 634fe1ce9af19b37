// SPDX-License-Identifier: MIT
#include "flow/code.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "flow/elf_file.h"

#define SWITCH_SYMBOL "__switch_to"

int code_append(struct code **list, struct ptwho_binary *binary, uint64_t saved)
{
	while (*list)
		list = &(*list)->next;
	*list = malloc(sizeof(**list));
	if (!*list) {
		free(binary);
		return -ENOMEM;
	}
	**list = (struct code){ .binary = binary, .saved = saved };
	return 0;
}

void code_free_list(struct code *list)
{
	for (struct code *code = list, *next; code; code = next) {
		next = code->next;
		free(code->functions);
		free(code->binary);
		free(code);
	}
}

static int list_functions(struct code *code)
{
	const struct ptwho_binary *binary = code->binary;
	const struct ptwho_symbol *symbols = binary_symbols(binary);
	const char *names = binary_names(binary);

	code->functions = calloc(binary->symbols + 1, sizeof(*code->functions));
	if (!code->functions)
		return -ENOMEM;
	code->rest = (struct function){ "", names, binary->address, FUNCTION_REST };
	for (uint32_t i = 0; i < binary->symbols; i++) {
		const char *name = names + symbols[i].name;
		bool switches = is_kernel_address(binary->address) && !strcmp(name, SWITCH_SYMBOL);

		code->functions[i] =
			(struct function){ name, names, binary->address + symbols[i].offset,
					   switches ? FUNCTION_SWITCH : FUNCTION_PLAIN };
	}
	return 0;
}

int code_prepare(struct code *code, const char *debug_dirs)
{
	struct ptwho_binary *better = NULL;

	if (code->functions)
		return 0;
	if (code->binary->flags & PTWHO_BINARY_STRIPPED)
		better = elf_file_add_symbols(code->binary, debug_dirs);
	if (better) {
		free(code->binary);
		code->binary = better;
	}
	return list_functions(code);
}

const struct function *code_function(const struct code *code, uint32_t offset, uint32_t *ret_start,
				     uint32_t *ret_end)
{
	const struct ptwho_symbol *symbols = binary_symbols(code->binary);
	uint32_t low = 0, high = code->binary->symbols;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (symbols[middle].offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	*ret_start = low ? symbols[low - 1].offset + symbols[low - 1].size : 0;
	if (offset >= *ret_start) {
		*ret_end = low < code->binary->symbols ? symbols[low].offset :
							 code->binary->code_bytes;
		return &code->rest;
	}
	*ret_end = *ret_start;
	*ret_start = symbols[low - 1].offset;
	return &code->functions[low - 1];
}
