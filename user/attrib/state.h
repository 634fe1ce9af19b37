/* SPDX-License-Identifier: MIT */
/*
 * What the parts of an analysis share. Nothing outside this folder includes it.
 *
 *	intake.c	holds what comes in, and decides up to which time it can be taken
 *	decoding.c	turns a CPU's records into steps
 *	effects.c	what a sideband record does when it is taken
 *	stays.c		extends a name from a guest's memory over a vCPU's stay on its root
 *	ordered.c	takes records and steps one by one, in the order of time
 *	epoch.c		takes the records first, and then the steps of all CPUs in parallel
 *	analysis.c	the calls of analysis.h
 */
#ifndef ATTRIB_STATE_H
#define ATTRIB_STATE_H

#include "attrib/analysis.h"
#include "attrib/cpu_context.h"
#include "attrib/record_queue.h"
#include "clock/stream.h"
#include "util/pool.h"

/* Live totals lag by up to this much more than they must. */
#define MAX_EPOCH_NS (100 * NSEC_PER_MSEC)

struct deferred_call {
	struct instant at;
	struct cpu_call call;
};

/* What is kept of a VM exit for the listeners that only count them. */
struct counted_exit {
	uint64_t time;
	uint64_t vm_id;
	int32_t tid;
	uint32_t vcpu;
	uint32_t dropped;
};

struct cpu {
	struct stream stream;
	struct cpu_context context;
	uint64_t began;	      /* the time of its first clock record, or 0 */
	uint64_t grace_until; /* from its latest start, until the analysis has heard of it; or 0 */
	size_t held_bytes;    /* its part of the analysis's */
	bool watched;	      /* it is in .active_cpus */

	/* The last VM exit that came in, if .exit_tid is set. */
	int32_t exit_tid;
	bool exit_is_skipped; /* it is not in the sideband's queue */
	struct ptwho_record exit_record;
	struct ptwho_vm_exit exit;

	char *undecoded; /* a row of trace, gap and clock records */
	size_t undecoded_bytes, undecoded_capacity;
	struct deferred_call *calls; /* of the present epoch */
	size_t call_count, call_capacity;
	struct counted_exit *exits;
	size_t exit_count, exit_capacity;

	struct cpu *next, *next_in_group; /* the first is by number */
};

/* CPUs that one thread attributes together. They share an index, and so the listeners' memos. */
struct cpu_group {
	struct pool_task task;
	struct identity_index index;
	struct analysis *analysis;
	struct cpu *first_cpu;
	int err;
};

struct analysis {
	struct record_sink sink;
	struct read_ahead ahead;
	struct machine machine;
	struct selection *selection;
	struct analysis_alarm *alarm;
	bool is_ringing;
	bool is_live;

	/* Fixed at the first record. */
	bool counts_exits; /* a listener has .exits */
	bool times_exits;
	struct cpu_group *groups;
	unsigned int group_count;
	int (*work)(struct analysis *analysis, struct cpu *cpu); /* what they are doing */

	struct cpu *first_cpu;
	unsigned int cpu_count;
	struct heap active_cpus; /* by the time that each has reached, or an earlier one */
	struct record_queue sideband;
	struct map guest_tscs; /* the latest news, for the clocks, which run ahead of .now */
	size_t cpu_bytes;      /* held in the CPUs' queues */
	size_t undecoded_bytes;
	uint64_t decoded_at; /* the time of the record that last caused a decode_all() */
	size_t left_bytes;   /* all that was still held when we last took something */

	uint64_t newest;	 /* the latest time in any stream or sideband */
	uint64_t grace_until;	 /* nothing is due until every CPU has reached this */
	uint64_t watermark;	 /* later names of guests may still come; 0 if none will */
	uint64_t watermark_ends; /* unless another comes by then; or 0 */
	uint64_t due;		 /* all up to this time has come, and may be taken */
	uint64_t now;		 /* all up to this time has been taken */

	unsigned int host_gaps;	  /* losses of sideband that are in force for every CPU */
	unsigned int switch_gaps; /* those of them in which switches may be lost */
	bool defers;		  /* an epoch's records are being taken */
	uint64_t epoch_number;	  /* from 1 up */
	size_t deferred_calls;	  /* of the present epoch, on all CPUs */
	int epoch_error;	  /* it lasts, since the CPUs have missed that epoch's calls */
	uint64_t epoch_start, epoch_end;
	struct heap turns; /* the CPUs that have steps to take in order, by the time of the first */

	struct cpu *cpus[PTWHO_MAX_CPUS];
};

static inline uint64_t first_step_time(const struct cpu *cpu)
{
	const struct step_queue *queue = &cpu->stream.queue;

	return queue->head < queue->ready ? queue->steps[queue->head].time : UINT64_MAX;
}

/* Steps that came after the sideband of their time was taken cannot be given its names. */
static inline void note_late_steps(struct cpu *cpu, uint64_t now)
{
	if (first_step_time(cpu) >= now)
		return;
	cpu->context.late_until = max_u64(cpu->context.late_until, now);
	cpu->context.who = NULL;
}

/* No span may be cut where the CPU's trace has yet to say that the guest still ran. */
static inline int take_guest_switches(struct cpu *cpu, struct instant until)
{
	if (!guest_threads_exist(&cpu->context.machine->owners.guest_threads))
		return 0;
	if (until.time > cpu->stream.reached)
		until = (struct instant){ cpu->stream.reached, STEP_RANK };
	return cpu_context_take_guest_switches(&cpu->context, until);
}

/* Those that return int give 0, -ENOMEM or a listener's error. */

/* analysis.c */
int analysis_start(struct analysis *analysis);
struct cpu *analysis_add_cpu(struct analysis *analysis, uint32_t number);
/* Takes everything up to and including @limit, with a stop at each alarm on the way. */
int analysis_take_until(struct analysis *analysis, uint64_t limit);
/* Takes what is due, even if that makes a short epoch. */
int analysis_catch_up(struct analysis *analysis);
/* The time of the earliest step that waits, or UINT64_MAX. */
uint64_t analysis_first_step(const struct analysis *analysis);

/* intake.c */
int intake_put(struct record_sink *sink, const struct ptwho_record *record, const void *payload);
int intake_finish(struct analysis *analysis);

static inline size_t held_bytes(const struct analysis *analysis)
{
	return analysis->cpu_bytes + analysis->sideband.bytes;
}

/* Brings the count of held bytes up to date. */
void intake_recount(struct analysis *analysis, struct cpu *cpu);

/* Decodes the records that were put aside, and takes what that makes due. */
int intake_decode(struct analysis *analysis);

/* decoding.c */
int decode_record(struct cpu *cpu, const struct ptwho_record *record, const void *payload);
int decode_later(struct analysis *analysis, struct cpu *cpu, const struct ptwho_record *record,
		 const void *payload);
int decode_all(struct analysis *analysis);

/* effects.c */
int take_next_record(struct analysis *analysis);
/* Tells the listeners how many VM exits each vCPU made on @cpu, up to @limit. */
int count_exits(struct analysis *analysis, struct cpu *cpu, uint64_t limit);

/* stays.c */
int take_stay(struct analysis *analysis, const struct held_record *held);

/* ordered.c and epoch.c. Each takes everything up to and including @limit. */
int take_in_order(struct analysis *analysis, uint64_t limit);
int take_epoch(struct analysis *analysis, uint64_t limit);
/* Calls @work for each CPU, with the groups in parallel. */
int for_all_cpus(struct analysis *analysis,
		 int (*work)(struct analysis *analysis, struct cpu *cpu));

/* NULL if memory ran out. */
static inline struct cpu *analysis_get_cpu(struct analysis *analysis, uint32_t number)
{
	return analysis->cpus[number] ?: analysis_add_cpu(analysis, number);
}

#endif /* ATTRIB_STATE_H */
