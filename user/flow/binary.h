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

static inline const struct ptwho_call_site *binary_call_sites(const struct ptwho_binary *binary,
							      uint32_t *ret_count)
{
	const struct ptwho_call_site *last = (const void *)binary_code(binary);

	*ret_count = 0;
	if (!(binary->flags & PTWHO_BINARY_CALL_SITES))
		return NULL;
	*ret_count = (--last)->offset;
	return last - *ret_count;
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

struct call_site_draft {
	uint64_t address, size;
	uint64_t landing_pad;
};

/* Symbols and call sites being collected. Zero-initialise it. The names are not copied. */
struct symbol_list {
	struct symbol_draft *symbols;
	size_t count, capacity;
	struct call_site_draft *call_sites;
	size_t call_site_count, call_site_capacity;
};

int symbol_list_add(struct symbol_list *list, struct symbol_draft symbol);
int symbol_list_add_call_site(struct symbol_list *list, struct call_site_draft call_site);
void symbol_list_sort(struct symbol_list *list);

/*
 * Allocates a binary with the header @head and what the sorted @list has in its range. The caller
 * copies the code to *@ret_code. Returns NULL if it is too large, or memory ran out.
 */
struct ptwho_binary *binary_new(const struct ptwho_binary *head, const char *name,
				const struct symbol_list *list, uint8_t **ret_code);

#endif /* FLOW_BINARY_H */
