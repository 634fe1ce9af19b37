/* SPDX-License-Identifier: MIT */
/*
 * What flow decoding needs from attribution: each CPU's trace bytes, the offsets in them whose time
 * is known, and who ran when. All of it waits in scratch files, because the code needed to decode
 * them comes last in a capture.
 */
#ifndef FLOW_TRACE_INDEX_H
#define FLOW_TRACE_INDEX_H

#include "attrib/analysis.h"
#include "flow/code_map.h"
#include "record/rtit.h"
#include "util/map.h"
#include "util/spill.h"

/*
 * Who a call tree belongs to: a thread with one name in one address space. In a guest it
 * is that on one vCPU, and only the address space if the guest's switches are not known.
 */
struct owner {
	struct identity who;
	bool matches;	       /* the selection names it */
	bool selected;	       /* its trace is decoded: it matches, or kin.h has added it */
	uint64_t needed_until; /* kin.h sets it: for a mere parent, to its last such fork */
	struct node *root;     /* of its stacks, once it has any */
};

/*
 * Identifies a stack. A thread has its own. The idle task and threads that are not known have one
 * for each CPU, or in a guest for each vCPU.
 */
struct thread_key {
	uint64_t guest; /* the VM's id for a guest's thread, or else the VMCS; 0 on the host */
	uint64_t born;	/* of a guest's thread, since no record says when its tid is free again */
	int32_t tid;
	uint32_t cpu;
};

static inline struct thread_key thread_key_of(const struct identity *who, uint32_t cpu)
{
	if (who->where != WHERE_GUEST)
		return (struct thread_key){ .tid = who->tid, who->tid > 0 ? PTWHO_NO_CPU : cpu };
	if (who->tid > 0)
		return (struct thread_key){ who->vm_id, who->thread_born, who->tid, PTWHO_NO_CPU };
	return (struct thread_key){ who->vmcs, 0, who->tid, PTWHO_NO_CPU };
}

/* A time in which one owner ran on a CPU. It lasts until the next interval starts. */
struct sched_interval {
	uint64_t start;
	struct owner *owner;
	const struct owner *space_owner; /* whose user addresses are loaded */
	bool unseen; /* the thread last ran outside the selection, so its stack is stale */
};

struct time_anchor {
	uint64_t offset, time;
	float bus_cycle_ticks; /* the cycle rate as learnt by then, in TSC ticks, or 0 */
	bool is_psb;
};

/* A fork, an exec or an exit by the running thread. */
struct task_event {
	uint64_t time;
	int32_t tid; /* for a fork, the child's */
	uint16_t type;
	bool is_thread;
};

struct extent {
	uint64_t offset, size;
	uint64_t position; /* in the scratch file */
};

struct cpu_trace {
	uint32_t cpu;
	struct ptwho_cpu setup;
	/*
	 * Offsets here are the stream's plus .shift. So they never go back, and they skip at least
	 * one at each gap.
	 */
	uint64_t shift, reached;
	bool broken;
	/* The last owner that ran on its own CR3, which kernel threads then borrow. */
	const struct owner *lender;
	LIST_OF(struct extent) extents;
	LIST_OF(struct time_anchor) time_anchors;
	LIST_OF(struct sched_interval) sched_intervals;
	LIST_OF(struct task_event) task_events;
};

struct trace_index {
	struct record_sink sink;
	struct listener listener;
	struct analysis *analysis;
	const struct selection *selection;
	struct code_map *code_map;
	struct map cpu_traces; /* by CPU */
	struct map owners;     /* by identity */
	struct map unseen;     /* the keys of the threads whose last span was not selected */
	struct spill spill;    /* has the CPUs' lists */
	int fd;
	uint64_t spooled;
	bool has_enough;
	bool takes_kin;
	bool has_branches; /* a CPU record says that branch tracing is on */
	bool optional;	   /* keep nothing unless .has_branches */
};

/* After this, send the input's records to .sink, which passes them on to @analysis. */
void trace_index_init(struct trace_index *trace_index, struct analysis *analysis,
		      const struct selection *selection, struct code_map *code_map);
void trace_index_done(struct trace_index *trace_index);

/* Reads up to @size bytes, as far as they have no gap. Returns their number or a negative errno. */
long trace_index_read(const struct trace_index *trace_index, const struct cpu_trace *cpu_trace,
		      uint64_t offset, uint8_t *to, size_t size);

/* Whether the CPU's trace may have branch packets. If its RTIT_CTL is unknown, assume so. */
static inline bool cpu_trace_has_branches(const struct cpu_trace *cpu_trace)
{
	uint64_t ctl = cpu_trace->setup.rtit_ctl;

	return !(ctl & (RTIT_OS | RTIT_USER)) || (ctl & RTIT_BRANCH_EN && !(ctl & RTIT_DIS_TNT));
}

/* The index of the interval that holds @time, or of the first. */
size_t cpu_trace_sched_interval_at(const struct cpu_trace *cpu_trace, uint64_t time);

#endif /* FLOW_TRACE_INDEX_H */
