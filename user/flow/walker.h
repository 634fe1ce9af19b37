/* SPDX-License-Identifier: MIT */
/*
 * Follows a piece of one CPU's trace through the code, and lists its moves. It keeps no threads'
 * stacks, so pieces can be walked in any order, by worker threads that each have a walker.
 */
#ifndef FLOW_WALKER_H
#define FLOW_WALKER_H

#include "flow/move.h"
#include "flow/places.h"
#include "flow/trace_index.h"

struct walk_options {
	bool every_branch;     /* each taken branch begins a move, within a function too */
	struct places *places; /* if set, each change of place begins a move too */
};

struct piece {
	const struct cpu_trace *cpu_trace;
	/* Indices of time anchors: a PSB, and the next piece's PSB or the CPU's last anchor. */
	size_t first, last;

	struct move_list moves;
	uint64_t mismatches;
	int error;
};

struct walker;

struct walker *walker_new(const struct trace_index *trace_index,
			  const struct walk_options *options);
void walker_free(struct walker *walker);

/* Fills in the rest of @piece. The caller frees the moves. */
void walker_walk(struct walker *walker, struct piece *piece);

#endif /* FLOW_WALKER_H */
