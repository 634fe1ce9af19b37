/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PTWHO_AREA_H
#define PTWHO_AREA_H

#include <linux/mm_types.h>

/* Zeroed pages, each with a count of its own, so that a mapping may outlive the area. */
struct area {
	struct page **pages;
	unsigned long count;
	unsigned int order; /* every aligned run of 2^order pages is contiguous and aligned */
	void *address;	    /* from area_alloc_mapped() */
};

/* After a failure, too, the area must be freed. */
int area_alloc(struct area *area, size_t bytes, unsigned int best_order, int node);
int area_alloc_mapped(struct area *area, size_t bytes, int node);
void area_free(struct area *area);

#endif /* PTWHO_AREA_H */
