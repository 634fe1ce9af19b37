/* SPDX-License-Identifier: MIT */
/*
 * What attribution finds out for the decoding of the flow: each CPU's bytes, the places in them
 * whose time is known, and who ran when. The bytes wait in a scratch file, since the code to
 * decode them with comes last in a capture.
 */
#ifndef FLOW_TRACE_INDEX_H
#define FLOW_TRACE_INDEX_H

#include "attrib/analysis.h"
#include "flow/code_map.h"
#include "record/rtit.h"
#include "util/array.h"
#include "util/map.h"

/* A thread under one name in one space; or a guest's space on one vCPU. */
struct owner {
	struct identity who;
	bool selected;
	struct node *root; /* of its stacks, once it has any */
};

/* It lasts until the next one. */
struct sched_interval {
	uint64_t start;
	struct owner *owner;
	const struct owner *space_owner; /* whose user addresses are loaded */
	bool unseen;			 /* the thread has just run where nothing is decoded */
};

struct time_anchor {
	uint64_t offset, time;
	bool is_psb;
};

/* A fork, an exec or an exit by the thread that runs. */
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

#define LIST_OF(type)                   \
	struct {                        \
		type *at;               \
		size_t count, capacity; \
	}

#define list_append(list, ...)                                               \
	(array_reserve(&(list)->at, &(list)->capacity, (list)->count + 1) ?: \
		 ((list)->at[(list)->count++] = (__VA_ARGS__), 0))

struct cpu_trace {
	uint32_t cpu;
	struct ptwho_cpu setup;
	/* Our offsets are the stream's plus .shift. They only grow, and skip one at each gap. */
	uint64_t shift, reached;
	bool broken;
	const struct owner *lender; /* the last to run on a root of its own */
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
	struct map unseen;     /* the tids whose last span was not selected */
	int fd;
	uint64_t spooled;
	bool has_enough;
	bool has_branches; /* by a CPU's own word */
	bool optional;	   /* without that word, nothing is kept */
};

/* Then give the input to .sink, which passes it on to @analysis. */
void trace_index_init(struct trace_index *trace_index, struct analysis *analysis,
		      const struct selection *selection, struct code_map *code_map);
void trace_index_done(struct trace_index *trace_index);

/* Reads up to @size bytes, as far as they have no gap. Returns their number or a negative errno. */
long trace_index_read(const struct trace_index *trace_index, const struct cpu_trace *cpu_trace,
		      uint64_t offset, uint8_t *to, size_t size);

/* A stream whose settings are not known is given a try. */
static inline bool cpu_trace_has_branches(const struct cpu_trace *cpu_trace)
{
	uint64_t ctl = cpu_trace->setup.rtit_ctl;

	return !(ctl & (RTIT_OS | RTIT_USER)) || (ctl & RTIT_BRANCH_EN && !(ctl & RTIT_DIS_TNT));
}

/* The index of the interval that holds @time, or of the first. */
size_t cpu_trace_sched_interval_at(const struct cpu_trace *cpu_trace, uint64_t time);

#endif /* FLOW_TRACE_INDEX_H */
