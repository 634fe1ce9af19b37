/* SPDX-License-Identifier: MIT */
/*
 * Sums all traced time, and by cause the part that could not be attributed. The sums are up to date
 * after analysis_cut() and analysis_finish().
 */
#ifndef STATS_LOSSES_H
#define STATS_LOSSES_H

#include "attrib/analysis.h"

struct loss {
	uint64_t time;
	uint64_t bytes;
	uint64_t count; /* of spans */
};

struct losses {
	struct listener listener;
	uint64_t total; /* over all CPUs */
	uint64_t estimated;
	uint64_t bytes;
	uint64_t unattributed;
	uint64_t start, end;
	bool any; /* span has come */
	struct loss by_cause[PTWHO_GAP_CAUSES];
};

/* Then add .listener to an analysis. */
void losses_init(struct losses *losses);
void losses_restart(struct losses *losses);

#endif /* STATS_LOSSES_H */
