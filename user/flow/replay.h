/* SPDX-License-Identifier: MIT */
/*
 * Plays the CPUs' moves on their threads' stacks, and sums them up in the tree.
 *
 * The scheduler's record of a switch, and the new CR3, both come while the old thread's stack is
 * still in use. So the stacks change where the kernel itself changes them. A CPU runs ahead of the
 * others only up to such a place, which keeps each thread's moves in order.
 */
#ifndef FLOW_REPLAY_H
#define FLOW_REPLAY_H

#include "flow/stack.h"
#include "flow/walker.h"

/* Threads without an id of their own go by their CPU, and in a guest by their vCPU. */
struct thread_key {
	uint64_t vmcs;
	int32_t tid;
	uint32_t cpu;
};

static inline struct thread_key thread_key_of(const struct identity *who, uint32_t cpu)
{
	if (who->where == WHERE_GUEST)
		return (struct thread_key){ who->vmcs, NO_ID, PTWHO_NO_CPU };
	if (who->tid <= 0)
		return (struct thread_key){ 0, who->tid, cpu };
	return (struct thread_key){ 0, who->tid, PTWHO_NO_CPU };
}

/* For a time, or for none, one CPU had this stack. */
struct stay {
	const struct node *node;
	const struct stack *stack; /* only lent */
	const struct move *move;   /* of which it is all or a part */
	uint64_t start, end;
	uint32_t cpu;
};

/* Hears of the selected stays: each CPU's and each thread's in time order. */
struct stay_observer {
	int (*stay)(struct stay_observer *observer, const struct stay *stay);
};

struct flow_totals {
	uint64_t instructions;
	uint64_t mismatches;
	uint64_t decoded_bytes, trace_bytes;
	uint64_t time_by_kind[FUNCTION_LOST + 1]; /* of the innermost function */
};

struct replay_config {
	struct trace_index *trace_index;
	struct tree *tree;
	struct flow_totals *totals;
	struct stay_observer *observer; /* or NULL */
	uint64_t switch_time;		/* no switch of threads takes longer */
};

struct replay;

struct replay *replay_new(const struct replay_config *config);
void replay_free(struct replay *replay);

/* Takes pieces in the order of their starts. Each gets an empty list in exchange for its moves. */
int replay_take(struct replay *replay, struct piece *piece);
int replay_finish(struct replay *replay);

#endif /* FLOW_REPLAY_H */
