/* SPDX-License-Identifier: MIT */
/*
 * Replays the CPUs' moves on their threads' stacks, and sums them in the call tree.
 *
 * The sched_switch record and the new CR3 both come while the old thread's stack is still in use.
 * So the replay changes stacks where the kernel does, in __switch_to. One CPU runs ahead of the
 * others only up to its next change of thread, which keeps each thread's moves in order.
 */
#ifndef FLOW_REPLAY_H
#define FLOW_REPLAY_H

#include "flow/stack.h"
#include "flow/walker.h"

/* One CPU had this stack from .start to .end, which may be equal. */
struct stay {
	const struct node *node;
	const struct stack *stack; /* valid only during the callback */
	const struct move *move;   /* the stay is all or a part of this move */
	uint64_t start, end;
	uint32_t cpu;
};

/* Is called for each selected stay. Each CPU's stays, and each thread's, come in time order. */
struct stay_observer {
	int (*stay)(struct stay_observer *observer, const struct stay *stay);
};

struct flow_totals {
	uint64_t instructions;
	uint64_t mismatches;
	uint64_t decoded_bytes;
	uint64_t no_image_time, mismatch_time; /* with such an innermost function */
	bool lacks_cycles;		       /* so all times within the code are estimates */
	bool has_holes;			       /* see struct function */
};

struct replay_config {
	struct trace_index *trace_index;
	struct tree *tree;
	struct flow_totals *totals;
	struct stay_observer *observer; /* or NULL */
	uint64_t switch_time;		/* no switch of threads takes longer */
	const struct places *places; /* if set, the counts go to the frames of the moves' places */
};

struct replay;

struct replay *replay_new(const struct replay_config *config);
void replay_free(struct replay *replay);

/*
 * Takes the pieces in order of their start times. Takes over @piece's moves, and leaves an empty
 * list there for reuse.
 */
int replay_take(struct replay *replay, struct piece *piece);
int replay_finish(struct replay *replay);

#endif /* FLOW_REPLAY_H */
