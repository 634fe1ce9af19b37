/* SPDX-License-Identifier: MIT */
/* A binary is one contiguous range of machine code with its symbols, as a capture stores it. */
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

/* The string table. Its first string is the name of the binary itself. */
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

/* Validates @size untrusted bytes. Only if it returns true may the calls above be used on them. */
bool binary_is_sound(const struct ptwho_binary *binary, uint64_t size);

/*
 * .take becomes the owner of the malloc()ed binary, even on failure. It returns 0 or a negative
 * errno.
 */
struct binary_sink {
	int (*take)(struct binary_sink *sink, struct ptwho_binary *binary);
};

struct symbol_draft {
	uint64_t address;
	uint64_t size; /* 0 if it reaches to the next symbol */
	const char *name;
	unsigned int rank; /* of several at one address, the lowest gives the name */
};

/* Symbols being collected. Zero-initialise it. The names are not copied. */
struct symbol_list {
	struct symbol_draft *symbols;
	size_t count, capacity;
};

int symbol_list_add(struct symbol_list *list, struct symbol_draft symbol);
void symbol_list_sort(struct symbol_list *list);

/*
 * Allocates a binary with the header @head and those symbols of the sorted @list that lie in its
 * range. The caller copies the code to *@ret_code. Returns NULL if it is too large, or memory ran
 * out.
 */
struct ptwho_binary *binary_new(const struct ptwho_binary *head, const char *name,
				const struct symbol_list *list, uint8_t **ret_code);

#endif /* FLOW_BINARY_H */
