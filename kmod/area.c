// SPDX-License-Identifier: GPL-2.0
/* The memory of the rings. Running out of it fails the trace; it never wakes the OOM killer. */
#include "area.h"

#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#define AREA_GFP (GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN)

/* Small blocks on the CPU's node beat large ones elsewhere; only single pages may be remote. */
static struct page *alloc_block(unsigned int order, int node)
{
	gfp_t effort = order ? __GFP_NORETRY | __GFP_THISNODE : __GFP_RETRY_MAYFAIL;

	return alloc_pages_node(node, AREA_GFP | effort, order);
}

int area_alloc(struct area *area, size_t bytes, unsigned int best_order, int node)
{
	unsigned long wanted = bytes >> PAGE_SHIFT;

	area->order = best_order;
	area->pages = kvmalloc_node(array_size(wanted, sizeof(struct page *)),
				    AREA_GFP | __GFP_RETRY_MAYFAIL, node);
	if (!area->pages)
		return -ENOMEM;

	/* The order only falls, so the earlier blocks divide evenly into blocks of the last one. */
	while (area->count < wanted) {
		struct page *block;

		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();

		block = alloc_block(area->order, node);
		if (!block) {
			if (!area->order)
				return -ENOMEM;
			area->order--;
			continue;
		}
		split_page(block, area->order);
		for (unsigned long i = 0; i < BIT(area->order); i++)
			area->pages[area->count++] = block + i;
	}
	return 0;
}

int area_alloc_mapped(struct area *area, size_t bytes, int node)
{
	int err = area_alloc(area, bytes, 0, node);

	if (err)
		return err;
	area->address = vmap(area->pages, area->count, VM_MAP, PAGE_KERNEL);
	return area->address ? 0 : -ENOMEM;
}

void area_free(struct area *area)
{
	vunmap(area->address);
	for (unsigned long i = 0; i < area->count; i++) {
		put_page(area->pages[i]);
		cond_resched();
	}
	kvfree(area->pages);
}
