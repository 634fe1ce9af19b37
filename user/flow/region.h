/* SPDX-License-Identifier: MIT */
/* The answer to the question what code was at an address. */
#ifndef FLOW_REGION_H
#define FLOW_REGION_H

#include "flow/code.h"
#include "util/util.h"

/* A range of addresses that all lie in one binary, or all have no code. */
struct region {
	uint64_t start, last;
	uint64_t until;	   /* the last time at which it is sure to be valid */
	struct code *code; /* after code_prepare(); or NULL, and then .blind says why */
	uint64_t base;	   /* where the code's first byte is, or would be */
	const struct function *blind;
	const struct function *function; /* of all of it; or NULL to go by the code's symbols */
};

/*
 * Returns whether @address lies in the @size bytes from @start on. Shrinks @region to the part that
 * is inside that range if so, and else to the part outside it that holds @address.
 */
static inline bool region_narrow(struct region *region, uint64_t address, uint64_t start,
				 uint64_t size)
{
	if (address < start) {
		region->last = min_u64(region->last, start - 1);
		return false;
	}
	if (address - start >= size) {
		region->start = max_u64(region->start, start + size);
		return false;
	}
	region->start = max_u64(region->start, start);
	region->last = min_u64(region->last, start + size - 1);
	return true;
}

#endif /* FLOW_REGION_H */
