/* SPDX-License-Identifier: MIT */
/* Finds a running Linux kernel's image in a guest's memory, by its page tables. */
#ifndef INTROSPECT_IMAGE_H
#define INTROSPECT_IMAGE_H

#include "introspect/memory.h"
#include "introspect/trouble.h"

#define CR4_LA57    (1ull << 12)
#define NOT_MAPPED  UINT64_MAX
#define PTE_ADDRESS 0x000ffffffffff000ull
#define LAST_ENTRY  (PAGE_BYTES - sizeof(uint64_t))

/* What KVM knows of a vCPU. */
struct guest_registers {
	uint64_t lstar; /* the entry of system calls */
	uint64_t cr3;	/* only a hint: KVM's copy is stale, and the page may be free */
	uint64_t cr4;
};

/* Addresses are virtual unless they say otherwise. */
struct kernel_image {
	uint64_t shift; /* a virtual address less the physical one */
	uint64_t root;	/* init_top_pgt, physical */
	unsigned int levels;
	bool pti;
	uint64_t rodata, rodata_bytes;
};

static inline bool is_in_image(uint64_t address)
{
	return address - GUEST_IMAGE_START < GUEST_IMAGE_BYTES;
}

enum memory_trouble image_find(struct guest_memory *memory, const struct guest_registers *registers,
			       struct kernel_image *ret);

/* By the kernel's own page tables. NOT_MAPPED if they have no page there. */
uint64_t image_translate(struct guest_memory *memory, const struct kernel_image *image,
			 uint64_t address);

#endif /* INTROSPECT_IMAGE_H */
