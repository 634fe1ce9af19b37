/* SPDX-License-Identifier: MIT */
/* Every CPU's timeline, in bounded memory, with the totals that name its actors. */
#ifndef STATS_OVERVIEW_H
#define STATS_OVERVIEW_H

#include "stats/strips.h"
#include "stats/totals.h"

#define OVERVIEW_SEGMENTS 150000

struct overview {
	struct listener listener;
	struct totals totals; /* BY_LEAF */
	struct strips cpus;
};

/* After this, add .listener and that of .totals to an analysis. */
void overview_init(struct overview *overview);

/* Leaves at most OVERVIEW_SEGMENTS. Returns 0 or -ENOMEM. */
int overview_finish(struct overview *overview);
void overview_done(struct overview *overview);

#endif /* STATS_OVERVIEW_H */
