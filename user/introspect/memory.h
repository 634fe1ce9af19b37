/* SPDX-License-Identifier: MIT */
/* Reading a guest's memory, within a budget. Nothing that is read can be trusted. */
#ifndef INTROSPECT_MEMORY_H
#define INTROSPECT_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "introspect/sample.h"

#define PAGE_BYTES 4096ull
#define KEPT_PAGES 61 /* a prime, so that aligned objects spread */

struct guest_memory {
	/* Reads at an address of the VMM. What is not resident reads as zeros, and gives false. */
	bool (*fetch)(struct guest_memory *memory, uint64_t host_address, void *to, size_t size);
	struct guest_slots slots;
	uint64_t budget; /* the bytes that may still be read */
};

/* The memory of a process, through its files `mem` and `pagemap` in /proc. */
struct vmm_memory {
	struct guest_memory memory;
	int mem, pagemap;
	/* Asking costs more than reading a word, so the answers are kept for a moment. */
	struct present_page {
		uint64_t number, until;
	} present[KEPT_PAGES];
};

void vmm_memory_init(struct vmm_memory *vmm, int mem, int pagemap);

/* NULL unless one slot holds all of the range. */
const struct guest_slot *guest_slot_of(const struct guest_slots *slots, uint64_t physical,
				       uint64_t size);

/* What cannot be read is zeroed, and gives false. */
bool memory_read(struct guest_memory *memory, uint64_t physical, void *to, size_t size);
/* 0 if it cannot be read. */
uint64_t memory_word(struct guest_memory *memory, uint64_t physical);

static inline uint64_t word_at(const uint8_t *bytes)
{
	uint64_t word;

	__builtin_memcpy(&word, bytes, sizeof(word));
	return word;
}

static inline uint32_t half_word_at(const uint8_t *bytes)
{
	uint32_t word;

	__builtin_memcpy(&word, bytes, sizeof(word));
	return word;
}

#endif /* INTROSPECT_MEMORY_H */
