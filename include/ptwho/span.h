/* SPDX-License-Identifier: MIT */
/*
 * Who ran on each CPU, span by span or as totals, from a reader of event.h. These are the figures
 * of `ptwho timeline` and `ptwho report`. The manual is docs/spans.md.
 *
 * Times are in ns on CLOCK_MONOTONIC, or in TSC ticks where PTWHO_SPAN_TSC is set. A callback may
 * use what it is given only until it returns. It is called on the thread of ptwho_reader_run(), and
 * any result but 0 ends that call, which returns the result unchanged.
 */
#ifndef PTWHO_SPAN_H
#define PTWHO_SPAN_H

#include <ptwho/event.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In spans and rows. */
#define PTWHO_SPAN_LAZY	  (1u << 0) /* the CR3 is loaded, but is not this thread's own */
#define PTWHO_SPAN_KERNEL (1u << 1) /* a kernel thread */
#define PTWHO_SPAN_IDLE	  (1u << 2) /* the idle task */
#define PTWHO_SPAN_NESTED (1u << 3) /* an L2 guest of the vCPU */
/* In a guest: the time includes its idle loop and kernel threads, which keep the last CR3. */
#define PTWHO_SPAN_MIXED	   (1u << 4)
#define PTWHO_SPAN_OWNER_ESTIMATED (1u << 5) /* in a guest: only samples tell it from those */
/* In spans. */
#define PTWHO_SPAN_ESTIMATED (1u << 16) /* the start or the end is interpolated */
/* In spans and totals. */
#define PTWHO_SPAN_TSC (1u << 17) /* the input has no clock, so times are in TSC ticks */

/* A stretch of one CPU's time in which the same thread and address space ran. */
struct ptwho_span {
	const struct ptwho_thread_context *who;
	uint64_t start, end;	/* .end itself is left out */
	int64_t wall_time;	/* of .start, in ns since 1970, or 0 if not known */
	uint64_t user_time;	/* the part spent on the user half of a PTI pair of CR3s */
	uint64_t offset, bytes; /* where it lies in the CPU's trace */
	uint32_t cpu;
	uint32_t flags; /* PTWHO_SPAN_* */
	uint32_t cause; /* enum ptwho_gap_cause: why .who is in PTWHO_PLACE_UNKNOWN, or 0 */
	/* The path of its cgroup, which in a guest is the guest's own; its VM's UUID. Or NULL. */
	const char *cgroup, *vm_id;
};

typedef int ptwho_span_callback(void *user, const struct ptwho_span *span);

/*
 * Call it before ptwho_reader_run(). Each CPU's spans come in time order and do not overlap; unless
 * the reader selects, they leave no hole either. No order across CPUs is promised.
 */
int ptwho_reader_on_span(struct ptwho_reader *reader, ptwho_span_callback *callback, void *user);

/* Where the finer identity is not known, a row stands for what is: a CR3, a VMCS or a process. */
enum ptwho_grouping {
	PTWHO_BY_SPACE,
	PTWHO_BY_PROCESS,
	PTWHO_BY_THREAD,
	PTWHO_BY_VM,   /* a row for each VM's guest time, and one for all of the host */
	PTWHO_BY_VCPU, /* likewise for each vCPU */
	PTWHO_BY_CPU,
	PTWHO_BY_CGROUP, /* of the host, with guest time and without the cgroups below it */
};

struct ptwho_row {
	/* The fields that the grouping keeps, with the latest names. The others are unknown. */
	const struct ptwho_thread_context *who;
	uint32_t cpu;	/* by CPU; otherwise PTWHO_NO_CPU */
	uint32_t flags; /* PTWHO_SPAN_* */
	uint64_t time;
	uint64_t user_time; /* as in a span */
	uint64_t bytes;	    /* of trace */
	uint64_t switches; /* how often it got a CPU from another row; by CPU, changes of context */
	/* By VM and by vCPU: what its vCPU threads took of the host's row. By CPU: part of .time.
	 */
	uint64_t host_time;
	uint64_t guest_time, idle_time; /* by CPU: the other parts of .time */
	uint64_t unattributed;		/* by CPU; it is not part of .time */
	uint64_t vmm_time; /* by VM: what its other threads and vhost workers took of the host's row
			    */
	/* The part of .time that the reader selects. That decides only which rows there are. */
	uint64_t selected;
	const char *cgroup, *vm_id; /* as in a span */
};

/* The spans that are unknown for one cause. This struct will not grow. */
struct ptwho_loss {
	uint64_t time, bytes, count;
};

struct ptwho_totals {
	const struct ptwho_host *host; /* its name, its TSC's frequency and its wall clock */
	uint32_t by;		       /* enum ptwho_grouping */
	uint32_t flags;		       /* PTWHO_SPAN_TSC or 0 */
	uint64_t start, end;
	uint64_t total; /* of all CPUs: the times of all rows, selected or not, and .unattributed */
	uint64_t estimated;    /* the part of .total in spans with PTWHO_SPAN_ESTIMATED */
	uint64_t unattributed; /* unknown time, which may have been any selected thread's */
	const struct ptwho_row *const *rows; /* longest first, or in the order of the CPUs */
	size_t row_count;
	const struct ptwho_loss *losses; /* .unattributed, indexed by enum ptwho_gap_cause */
	size_t loss_count;
};

typedef int ptwho_totals_callback(void *user, const struct ptwho_totals *totals);

/*
 * Call it before ptwho_reader_run(), once for each grouping that is wanted. @callback gets the
 * totals when the input ends or the reader is stopped. If the options have a .totals_period, it
 * gets those of each period that has any selected time instead.
 */
int ptwho_reader_on_totals(struct ptwho_reader *reader, enum ptwho_grouping by,
			   ptwho_totals_callback *callback, void *user);

/* The name that the command's JSON has for a cause, such as "ring_full". Never NULL. */
const char *ptwho_gap_cause_name(unsigned int cause);

#ifdef __cplusplus
}
#endif

#endif /* PTWHO_SPAN_H */
