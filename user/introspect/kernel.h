/* SPDX-License-Identifier: MIT */
/* All that we need to know of one boot of a guest's kernel, from its memory alone. */
#ifndef INTROSPECT_KERNEL_H
#define INTROSPECT_KERNEL_H

#include "introspect/image.h"
#include "introspect/kallsyms.h"

/* The most that one search reads. Debian's kernels take under a third of it. */
#define KERNEL_SEARCH_BYTES (64u << 20)

struct guest_kernel {
	struct kernel_image image;
	struct guest_layout layout;
	uint64_t current_task;	  /* a per-CPU variable */
	uint64_t per_cpu_offsets; /* the address of __per_cpu_offset */
};

/* Sets the memory's budget, and leaves there what it did not use. */
enum memory_trouble kernel_find(struct guest_memory *memory,
				const struct guest_registers *registers, struct guest_kernel *ret);

/* The table's .bytes are then all of the image's read-only data, for the caller to free. */
enum memory_trouble kernel_read_symbols(struct guest_memory *memory,
					const struct kernel_image *image, uint64_t lstar,
					struct kallsyms *ret);

/*
 * The physical address of the pointer to a vCPU's current task, or 0. KVM knows no guest's number
 * for a CPU, but it knows an @anchor: the physical address of one of that CPU's variables.
 */
uint64_t kernel_find_current(struct guest_memory *memory, const struct guest_kernel *kernel,
			     uint64_t anchor);

#endif /* INTROSPECT_KERNEL_H */
