/* SPDX-License-Identifier: MIT */
/*
 * Sums spans into rows. The rows' times and the unattributed time add up to the total. They are up
 * to date after analysis_cut() and analysis_finish().
 */
#ifndef STATS_TOTALS_H
#define STATS_TOTALS_H

#include "attrib/analysis.h"
#include "stats/projection.h"
#include "util/map.h"

/* Where a span stands in the order in which spans end. */
struct span_place {
	uint64_t end, offset;
	uint32_t cpu;
	uint32_t is_served; /* the row follows the host's own, which the span went to */
};

struct row {
	struct identity who; /* the fields that the grouping keeps, under their latest names */
	int32_t cpu;	     /* BY_CPU, else NO_ID */
	uint32_t number;     /* counts the rows from 0 */
	uint64_t time;
	uint64_t user_time;
	uint64_t bytes;
	uint64_t switches; /* how often it got a CPU from another row */
	/*
	 * BY_CPU, and for .guest_time BY_CGROUP: parts of .time. BY_VM and BY_VCPU: what its vCPUs'
	 * threads took of the host's row.
	 */
	uint64_t host_time, guest_time, idle_time;
	uint64_t vmm_time; /* BY_VM: what its other threads and vhost workers took of that row */
	uint64_t unattributed; /* BY_CPU */
	uint64_t selected;     /* the part of .time that the selection names */

	struct span_place first;
	uint64_t named_at;  /* the end of the span that .who is from */
	uint64_t placed_at; /* the same for a guest's cgroup, if that is from another; or 0 */
	bool has_run;	    /* a span has gone to it */
	bool is_left_out;   /* the selection names none of its spans */
};

struct totals {
	struct listener listener;
	enum grouping by;
	struct map rows;
	/* If set, it gets the host's processes in place of .rows, each in one or more parts. */
	int (*take_process)(struct totals *totals, const struct row *part);
	struct cpu_totals *cpus[PTWHO_MAX_CPUS];
};

/*
 * Then add .listener to an analysis, with HEARS_SELECTED_TIME: a selection of VMs or processes
 * decides which rows there are, and changes none of their figures.
 */
void totals_init(struct totals *totals, enum grouping by);
void totals_done(struct totals *totals);

/* Begins anew. It remembers who is on each CPU, so that no switch is made up. */
void totals_restart(struct totals *totals);

/* For an ordered listener: the row that spans of @who go to. NULL if memory ran out. */
const struct row *totals_get_row(struct totals *totals, const struct identity *who);

/* The selected rows, longest first, or by CPU. The caller frees the array. NULL if memory ran out.
 */
struct row **totals_sorted(const struct totals *totals, size_t *ret_count);
/* Also those that are left out. */
struct row **totals_sorted_all(const struct totals *totals, size_t *ret_count);

#endif /* STATS_TOTALS_H */
