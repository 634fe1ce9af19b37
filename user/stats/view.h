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
#include "attrib/stall.h"

/* A view has this many of its longest stalls in full, and also the longest of each VM. */
#define VIEW_WORST_STALLS 32

/* A stall counts in the first bucket whose bound it does not exceed. The last bound is infinite. */
#define STALL_BUCKETS 10
extern const uint64_t stall_bucket_bounds[STALL_BUCKETS];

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
	VIEW_VMM_THREAD,    /* part of its VM's .vmm_time, and of a host process. No .switches */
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
	uint64_t throttled; /* the part of .steal that a CPU quota caused */
	uint64_t vmm_time;  /* a VM's other threads and its vhost workers, on the host */
	/* A stall counts, whole, in the interval in which it ends. */
	uint64_t stalls[STALL_BUCKETS];
	uint64_t stall_time, worst_stall;
};

/* A part of the steal of one VM or vCPU, and its cause. */
struct view_hold {
	uint64_t vm_id;
	int32_t vcpu;	/* NO_ID for the sum over the VM */
	uint32_t quota; /* the cgroup whose quota was used up, or 0 if .holder had the CPU */
	uint64_t time;
	/* As vcpu_holder_of(). In a VM's sum, all that works for one VM is one holder. */
	struct identity holder;
};

/* There is one for each cgroup that the view mentions, also if it has no time of its own. */
struct view_cgroup {
	uint64_t time;	      /* of its own threads on the host, their guests included */
	uint64_t guest_time;  /* a part of that */
	uint64_t throttled;   /* the steal of all vCPUs that its quota caused */
	uint32_t number;      /* as in identities. 0 has the time whose cgroup is not known */
	uint32_t is_left_out; /* by view_select() */
	char path[CGROUP_PATH_BYTES];
};

struct view_sums {
	uint64_t start, end;	/* on the trace's clock; equal if it has not advanced */
	uint64_t total;		/* over all CPUs */
	uint64_t bytes;		/* of trace */
	uint64_t host_switches; /* of the host's processes, but for the idle task */
	uint64_t lost[PTWHO_GAP_CAUSES];
};

/* Zero-initialised, it is an empty view. */
struct view {
	/*
	 * Without PTWHO_HOST_EXITS, exits, steal, holds and stalls are not known. Throttling needs
	 * PTWHO_HOST_QUOTAS too, and cgroups need PTWHO_HOST_CGROUPS.
	 */
	struct ptwho_host host;
	struct view_sums sums;
	struct view_cpu *cpus;	     /* by number */
	struct view_row *rows;	     /* by view_row_compare() */
	struct view_hold *holds;     /* by VM, then by vCPU */
	struct view_cgroup *cgroups; /* by number */
	struct stall *stalls;	     /* longest first */
	size_t cpu_count, row_count, hold_count, cgroup_count, stall_count;
};

/* Orders by kind, then by identity. Names are ignored, so a renamed process's rows are equal. */
int view_row_compare(const struct view_row *a, const struct view_row *b);

void view_row_add(struct view_row *sum, const struct view_row *next);
void view_cpu_add(struct view_cpu *sum, const struct view_cpu *next);
void view_sums_add(struct view_sums *sum, const struct view_sums *next);

uint64_t view_row_stall_count(const struct view_row *row);

/* NULL if the path is not known. */
const char *view_cgroup_path(const struct view *view, uint32_t number);
/* The first of the holds of a VM's or a vCPU's row. They follow each other. */
const struct view_hold *view_holds_of(const struct view *view, const struct view_row *row,
				      size_t *ret_count);
/* NULL if that VM had none. */
const struct stall *view_worst_stall(const struct view *view, uint64_t vm_id);

/* For the maker of a view. Sorts the rows, holds and cgroups, and joins those that are equal. */
void view_fold(struct view *view);
/* Likewise. Sorts the stalls, and drops those that a view does not keep. Returns 0 or -ENOMEM. */
int view_trim_stalls(struct view *view);

/* Extends @sum by the interval that follows it. Returns 0 or -ENOMEM. */
int view_add(struct view *sum, const struct view *next);

/*
 * Keeps the processes that @selection names, and the idle task. A VM in which or for which
 * something that it names has run keeps its vCPUs, VMM threads, holds and stalls. Cgroups are
 * marked as left out unless it names them, or names none and something that it names ran in them.
 * No figure changes. Returns 0 or -ENOMEM.
 */
int view_select(struct view *view, const struct selection *selection);

/* Leaves it empty. */
void view_done(struct view *view);

struct viewer;

/* Call it before the analysis gets its first record. */
int viewer_new(struct analysis *analysis, struct viewer **ret);
/* Call it only once the analysis takes no more records. Accepts NULL. */
void viewer_free(struct viewer *viewer);

/* Shares the viewer's search for stalls. The calls are as those of struct stalls. */
struct stall_hook {
	bool (*wants)(struct stall_hook *hook, const struct identity *vcpu, uint64_t start,
		      uint64_t end);
	int (*found)(struct stall_hook *hook, const struct stall *stall);
};

/* A viewer has one hook at most. Set it before the analysis gets its first record. */
void viewer_hook_stalls(struct viewer *viewer, struct stall_hook *hook);

/* After analysis_finish(), so that the last view has the stalls that had not ended. */
int viewer_finish(struct viewer *viewer);

/* Ends the interval at analysis_now(), and begins the next. Not from within a listener. */
int viewer_take(struct viewer *viewer, struct view *ret);

#endif /* STATS_VIEW_H */
