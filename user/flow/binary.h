/* SPDX-License-Identifier: MIT */
/* Binaries: runs of machine code with their symbols, in the form that a capture stores. */
#ifndef FLOW_BINARY_H
#define FLOW_BINARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <ptwho/record.h>

#define MAX_BINARY_BYTES (1u << 30)

static inline const struct ptwho_symbol *binary_symbols(const struct ptwho_binary *binary)
{
	return (const void *)(binary + 1);
}

/* The first of the names is the binary's own. */
static inline const char *binary_names(const struct ptwho_binary *binary)
{
	return (const char *)(binary_symbols(binary) + binary->symbols);
}

static inline const uint8_t *binary_code(const struct ptwho_binary *binary)
{
	return (const uint8_t *)binary_names(binary) + binary->name_bytes;
}

static inline uint64_t binary_size(const struct ptwho_binary *binary)
{
	return sizeof(*binary) + (uint64_t)binary->symbols * sizeof(struct ptwho_symbol) +
	       binary->name_bytes + binary->code_bytes;
}

/* Whether @size bytes from a file are a binary that the calls above can be trusted with. */
bool binary_is_sound(const struct ptwho_binary *binary, uint64_t size);

/* Takes over a binary from malloc(). Returns 0 or a negative errno, and frees it even then. */
struct binary_sink {
	int (*take)(struct binary_sink *sink, struct ptwho_binary *binary);
};

struct symbol_draft {
	uint64_t address;
	uint64_t size; /* 0 if it reaches to the next */
	const char *name;
	unsigned int rank; /* of several at one address, the lowest gives the name */
};

/* Symbols being gathered. Start from all zeros. The names are only lent. */
struct symbol_list {
	struct symbol_draft *symbols;
	size_t count, capacity;
};

int symbol_list_add(struct symbol_list *list, struct symbol_draft symbol);
void symbol_list_sort(struct symbol_list *list);

/*
 * Makes a binary like @head, with those of the sorted symbols that lie in it. The caller fills in
 * *@ret_code. Returns NULL if it is too large, or memory ran out.
 */
struct ptwho_binary *binary_new(const struct ptwho_binary *head, const char *name,
				const struct symbol_list *list, uint8_t **ret_code);

#endif /* FLOW_BINARY_H */
