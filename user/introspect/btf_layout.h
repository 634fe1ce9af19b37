/* SPDX-License-Identifier: MIT */
/* The offsets that a guest's kernel states in its BTF. The host's kernel never sees that BTF. */
#ifndef INTROSPECT_BTF_LAYOUT_H
#define INTROSPECT_BTF_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "introspect/sample.h"

/* No field that we read lies further into its struct. */
#define MAX_FIELD_OFFSET (16u << 10)

/* Whether every offset is below that. The BPF hook makes sure only of so much of each struct. */
bool layout_is_bounded(const struct guest_layout *layout);

/*
 * Fills in .task, .mm and .cgroup, or returns false and changes nothing. *@ret_in_hot is where the
 * current task is in struct pcpu_hot, in the kernels that have that.
 */
bool layout_from_btf(const void *bytes, size_t size, struct guest_layout *layout,
		     uint16_t *ret_in_hot);

#endif /* INTROSPECT_BTF_LAYOUT_H */
