/* SPDX-License-Identifier: MIT */
/*
 * Follows a piece of one CPU's trace through the code. It knows no stacks,
 * so pieces can be walked in any order, each thread with a walker of its own.
 */
#ifndef FLOW_WALKER_H
#define FLOW_WALKER_H

#include "flow/itinerary.h"
#include "flow/move.h"

struct walk_options {
	bool every_branch; /* each taken branch begins a move, within a function too */
};

struct move_list {
	struct move *at;
	size_t count, capacity;
};

struct piece {
	const struct lane *lane;
	size_t first, last; /* waypoints: a PSB, and the next piece's or the lane's last */

	struct move_list moves;
	uint64_t mismatches;
	int error;
};

struct walker;

struct walker *walker_new(const struct itinerary *itinerary, const struct walk_options *options);
void walker_free(struct walker *walker);

/* Fills in the rest of @piece. The caller frees the moves. */
void walker_walk(struct walker *walker, struct piece *piece);

#endif /* FLOW_WALKER_H */
