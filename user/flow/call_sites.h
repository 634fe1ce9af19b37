/* SPDX-License-Identifier: MIT */
/*
 * Reads where exceptions land. For each function that catches or cleans up, the compiler writes a
 * table (the LSDA of the Itanium C++ ABI) that leads from its calls to their landing pads. Rust
 * writes the same tables for its panics.
 */
#ifndef FLOW_CALL_SITES_H
#define FLOW_CALL_SITES_H

#include <libelf.h>

#include "flow/binary.h"

/* Adds those of @elf to @list. Tables that make no sense are left out. Returns 0 or -ENOMEM. */
int call_sites_read(Elf *elf, struct symbol_list *list);

#endif /* FLOW_CALL_SITES_H */
