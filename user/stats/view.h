/* SPDX-License-Identifier: MIT */
/*
 * Who ran during one interval of a live analysis: what `top` shows and what metrics count.
 *
 *	viewer_new(analysis, &viewer);
 *	... records ...
 *	viewer_take(viewer, &view);	the interval since the last take
 *	view_done(&view);
 *
 * A viewer forgets each interval's rows, so take often enough: its memory follows the number of
 * identities in one interval. service/client.h gets the same views from a running service.
 */
#ifndef STATS_VIEW_H
#define STATS_VIEW_H

#include "attrib/analysis.h"

/* Times are in ns. These four add up to the CPU's traced time. */
struct view_cpu {
	uint64_t guest, host, idle, lost;
	uint64_t switches;
	uint64_t cpu;
};

/*
 * A VM's time is the sum of its vCPU rows, and also of its process rows. The rows of the VMs and
 * the host's processes together cover everyone who ran.
 */
enum view_kind {
	VIEW_VM,
	VIEW_VCPU,
	VIEW_GUEST_PROCESS, /* or an address space, if .who.pid is NO_ID */
	VIEW_HOST_PROCESS,  /* likewise. The idle task is one, with IDENTITY_IDLE */
};

struct view_row {
	struct identity who; /* .vm_id ties rows to their VM, or where that is 0, .vmcs */
	uint64_t kind;
	uint64_t time;
	uint64_t switches;
	/* VMs and vCPUs only. */
	uint64_t host_time; /* their threads' time on the host, which the VMM's own row has too */
	uint64_t exits;
	uint64_t steal;
};

struct view_sums {
	uint64_t start, end; /* on the trace's clock; equal if it has not advanced */
	uint64_t total;	     /* over all CPUs */
	uint64_t bytes;	     /* of trace */
	uint64_t lost[PTWHO_GAP_CAUSES];
};

/* Zero-initialised, it is an empty view. */
struct view {
	struct ptwho_host host; /* without PTWHO_HOST_EXITS, exits and steal are not known */
	struct view_sums sums;
	struct view_cpu *cpus; /* by number */
	struct view_row *rows; /* by view_row_compare() */
	size_t cpu_count, row_count;
	size_t row_capacity; /* while a viewer makes it */
};

/* Orders by kind, then by identity. Names are ignored, so a renamed process's rows are equal. */
int view_row_compare(const struct view_row *a, const struct view_row *b);

void view_row_add(struct view_row *sum, const struct view_row *next);
void view_cpu_add(struct view_cpu *sum, const struct view_cpu *next);
void view_sums_add(struct view_sums *sum, const struct view_sums *next);

/* Extends @sum by the interval that follows it. Returns 0 or -ENOMEM. */
int view_add(struct view *sum, const struct view *next);

/*
 * Keeps the processes that @selection names, the whole of their VMs and vCPUs, and the idle task.
 * The sums and the CPUs stay. Returns 0 or -ENOMEM.
 */
int view_select(struct view *view, const struct selection *selection);

/* Leaves it empty. */
void view_done(struct view *view);

struct viewer;

/* Call it before the analysis gets its first record. */
int viewer_new(struct analysis *analysis, struct viewer **ret);
/* Call it only once the analysis takes no more records. Accepts NULL. */
void viewer_free(struct viewer *viewer);

/* Ends the interval at analysis_now(), and begins the next. Not from within a listener. */
int viewer_take(struct viewer *viewer, struct view *ret);

#endif /* STATS_VIEW_H */
