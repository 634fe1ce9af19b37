/* SPDX-License-Identifier: MIT */
/*
 * Finds by their looks what a kernel without BTF or data symbols does not state. The caller checks
 * the results against each other. The calls that return an address give NO_SYMBOL for none.
 */
#ifndef INTROSPECT_INFER_H
#define INTROSPECT_INFER_H

#include "introspect/image.h"

/* Fills in .init_task, .task and .mm.pgd. */
bool infer_tasks(struct guest_memory *memory, const struct kernel_image *image,
		 struct guest_layout *layout);

/* From the code of mm_init(), fills in .last_mm_id and .mm.ctx_id. */
bool infer_mm_ids(struct guest_memory *memory, uint64_t mm_init, struct guest_layout *layout);

/* The per-CPU variable that holds the current task, from the code of getpid(). */
uint64_t infer_current_task(struct guest_memory *memory, const struct kernel_image *image,
			    uint64_t getpid);

/* __per_cpu_offset, from the code at @text. The scheduler, soon after getpid(), uses it much. */
uint64_t infer_per_cpu_offsets(struct guest_memory *memory, const struct kernel_image *image,
			       uint64_t text);

#endif /* INTROSPECT_INFER_H */
