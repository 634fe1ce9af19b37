/* SPDX-License-Identifier: MIT */
/* Sums spans into rows. The rows' times and the unattributed time add up to the total. */
#ifndef STATS_TOTALS_H
#define STATS_TOTALS_H

#include "attrib/analysis.h"
#include "util/map.h"

/* Where the finer identity is not known, a row stands for what is: a CR3, a VMCS, a process. */
enum grouping {
	BY_SPACE,
	BY_PROCESS,
	BY_THREAD,
	BY_VM,	 /* a row for each VM's guest time, and one for all of the host */
	BY_VCPU, /* likewise */
	BY_CPU,
	BY_LEAF, /* of the tree: each vCPU's spaces and its thread, and the host's processes */
};

struct row_context {
	uint64_t cr3, vmcs;
	int32_t tid, where;
};

struct row {
	struct identity who; /* the fields that the grouping keeps, under their latest names */
	int32_t cpu;	     /* BY_CPU, else NO_ID */
	uint64_t time;
	uint64_t user_time;
	uint64_t bytes;
	uint64_t switches; /* how often it got a CPU from another row */
	/* BY_CPU: parts of .time. BY_VM and BY_VCPU: what its threads took of the host's row. */
	uint64_t host_time, guest_time, idle_time;
	uint64_t unattributed;	    /* BY_CPU */
	struct row_context context; /* BY_CPU: the last that ran */
	uint64_t order;		    /* of first appearance */
};

#define REMEMBERED_ROWS 2048

struct remembered_row {
	uint64_t serial;
	struct row *row;
};

struct totals {
	struct listener listener;
	enum grouping by;
	struct map rows;
	struct remembered_row remembered[REMEMBERED_ROWS];
	struct row *served[REMEMBERED_ROWS]; /* the VM or vCPU on whose behalf the host ran */
	struct row *last_rows[PTWHO_MAX_CPUS];
};

/* Then add .listener to an analysis. */
void totals_init(struct totals *totals, enum grouping by);
void totals_done(struct totals *totals);

/* Begins anew. Only the rows that are on a CPU stay, at zero, so that no switch is made up. */
void totals_restart(struct totals *totals);

/* The rows, longest first, or by CPU. The caller frees the array. NULL if memory ran out. */
struct row **totals_sorted(const struct totals *totals, size_t *ret_count);

#endif /* STATS_TOTALS_H */
