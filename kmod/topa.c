// SPDX-License-Identifier: GPL-2.0
#include "topa.h"

#include "bits.h"

#define MASK_PTRS_ONES	       0x7f
#define MASK_PTRS_INDEX_SHIFT  7
#define MASK_PTRS_OFFSET_SHIFT 32

void topa_init(struct topa *topa, u64 ring_bytes, u32 region_shift, bool single_entry)
{
	topa->region_shift = region_shift;
	topa->regions = ring_bytes >> region_shift;
	topa->per_table = single_entry ? 1 : TOPA_TABLE_SLOTS - 1;
	topa->tables = DIV_ROUND_UP(topa->regions, topa->per_table);
	topa->stop = 0;
}

static u32 region_at(const struct topa *topa, u64 position)
{
	return (position >> topa->region_shift) & (topa->regions - 1);
}

static u64 *slot_of(const struct topa *topa, u32 region)
{
	u64 table = region / topa->per_table;

	return &topa->slots[table * TOPA_TABLE_SLOTS + region % topa->per_table];
}

static u32 regions_in(const struct topa *topa, u32 table)
{
	return min(topa->per_table, topa->regions - table * topa->per_table);
}

/* A CPU without multiple entries demands that a table's END point back at the table. */
static u32 table_after(const struct topa *topa, u32 table)
{
	return topa->per_table == 1 ? table : (table + 1) % topa->tables;
}

void topa_set_region(struct topa *topa, u32 region, u64 address)
{
	u32 table = region / topa->per_table;
	u64 *slot = slot_of(topa, region);

	slot[0] = address | TOPA_SIZE(topa->region_shift - TOPA_PAGE_SHIFT);
	if (region % topa->per_table == regions_in(topa, table) - 1)
		slot[1] = topa->table_address[table_after(topa, table)] | TOPA_END;
}

void topa_stop_at(struct topa *topa, u64 limit)
{
	*slot_of(topa, topa->stop) &= ~TOPA_STOP;
	topa->stop = region_at(topa, limit - 1);
	*slot_of(topa, topa->stop) |= TOPA_STOP;
}

struct topa_pointer topa_point(const struct topa *topa, u64 position)
{
	u32 region = region_at(topa, position);
	u64 index = region % topa->per_table;
	u64 offset = position & (BIT_ULL(topa->region_shift) - 1);

	return (struct topa_pointer){
		.base = topa->table_address[region / topa->per_table],
		.mask_ptrs = offset << MASK_PTRS_OFFSET_SHIFT | index << MASK_PTRS_INDEX_SHIFT |
			     MASK_PTRS_ONES,
	};
}

s64 topa_distance(const struct topa *topa, u64 position, struct topa_pointer pointer)
{
	u32 first = region_at(topa, position) / topa->per_table;
	u32 index = (u32)pointer.mask_ptrs >> MASK_PTRS_INDEX_SHIFT;
	u64 offset = pointer.mask_ptrs >> MASK_PTRS_OFFSET_SHIFT;
	u64 ring_bytes = (u64)topa->regions << topa->region_shift;
	u32 table = first;
	u64 region;

	while (topa->table_address[table] != pointer.base) {
		table = table_after(topa, table);
		if (table == first)
			return -EINVAL;
	}

	/* The CPU may rest at the very end of a region, or on an END entry. */
	if (index > regions_in(topa, table) || offset > BIT_ULL(topa->region_shift))
		return -EINVAL;
	region = (u64)table * topa->per_table + index;
	return ((region << topa->region_shift) + offset - position) & (ring_bytes - 1);
}
