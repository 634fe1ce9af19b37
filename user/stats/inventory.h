/* SPDX-License-Identifier: MIT */
/* Counts what a source holds, without decoding its trace. */
#ifndef STATS_INVENTORY_H
#define STATS_INVENTORY_H

#include <stdint.h>

#include "record/sink.h"
#include "stats/excerpt.h"

struct cpu_inventory {
	uint32_t cpu;
	struct ptwho_cpu setup;
	uint64_t bytes;
	uint64_t ticks;
	uint64_t gaps; /* one that lasts for several ticks counts once */
	uint32_t open_gap;
};

struct inventory {
	struct record_sink sink;
	/* If set, only the selected CPUs and the excerpt's trace bytes are counted. */
	const struct selection *selection;
	const struct excerpt *excerpt;
	struct ptwho_host host;
	struct map cpus;   /* of struct cpu_inventory */
	struct map births; /* from a tid to when its latest thread was born */
	uint64_t bytes;
	uint64_t first_time, last_time; /* of the clock records */
	uint64_t gaps[PTWHO_GAP_CAUSES];
	uint64_t threads, forks, execs, switches, vcpu_records, other_records;
};

void inventory_init(struct inventory *inventory);
void inventory_done(struct inventory *inventory);

#endif /* STATS_INVENTORY_H */
