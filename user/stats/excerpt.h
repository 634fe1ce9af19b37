/* SPDX-License-Identifier: MIT */
/*
 * Finds which bytes of each CPU's trace a selection covers. If no packet marks the end of a range,
 * as at a switch between two threads of one process, the range is extended to the next PSB.
 */
#ifndef STATS_EXCERPT_H
#define STATS_EXCERPT_H

#include "attrib/analysis.h"
#include "util/map.h"

struct excerpt {
	struct listener listener;
	const struct selection *selection;
	struct map cpus;
};

/* After this, add .listener to an analysis directly, not behind the selection's filter. */
void excerpt_init(struct excerpt *excerpt, const struct selection *selection);
void excerpt_done(struct excerpt *excerpt);

/* How many of the @size bytes from @offset on are selected. */
uint64_t excerpt_count(const struct excerpt *excerpt, uint32_t cpu, uint64_t offset, uint64_t size);

#endif /* STATS_EXCERPT_H */
