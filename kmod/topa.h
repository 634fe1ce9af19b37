/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The ToPA tables of one ring. All regions have one size, so a place in the ring and the CPU's
 * (table, entry, offset) convert by arithmetic. A position counts bytes from the first lap on.
 */
#ifndef PTWHO_TOPA_H
#define PTWHO_TOPA_H

#include "portable.h"

#define TOPA_PAGE_SHIFT	 12
#define TOPA_TABLE_SLOTS 512

struct topa {
	u64 *slots;	    /* the tables, one after another */
	u64 *table_address; /* the physical address of each */
	u32 tables;
	u32 regions;
	u32 per_table;
	u32 region_shift;
	u32 stop; /* the region that bears the STOP bit */
};

/* IA32_RTIT_OUTPUT_BASE and IA32_RTIT_OUTPUT_MASK_PTRS */
struct topa_pointer {
	u64 base;
	u64 mask_ptrs;
};

/* Lays the tables out. The caller then provides .slots and .table_address, and sets each region. */
void topa_init(struct topa *topa, u64 ring_bytes, u32 region_shift, bool single_entry);
void topa_set_region(struct topa *topa, u32 region, u64 address);

/* Makes output stop at @limit, a region boundary. The CPU caches entries: TraceEn must be clear. */
void topa_stop_at(struct topa *topa, u64 limit);
struct topa_pointer topa_point(const struct topa *topa, u64 position);
/* How far @pointer lies past @position, modulo the ring; -EINVAL if it points elsewhere. */
s64 topa_distance(const struct topa *topa, u64 position, struct topa_pointer pointer);

#endif /* PTWHO_TOPA_H */
