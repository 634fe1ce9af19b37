/* SPDX-License-Identifier: MIT */
/*
 * Which functions ran, and with which stacks.
 *
 *	flow = flow_new(analysis, selection);
 *	give the input to flow_sink(flow), and analysis_finish();
 *	flow_decode(flow, &options);
 *	read each owner's tree;
 *
 * The selected trace is cut into pieces at its PSBs. Threads walk those through the code, and one
 * replays their moves in time order.
 */
#ifndef FLOW_FLOW_H
#define FLOW_FLOW_H

#include "flow/replay.h"

struct flow_options {
	unsigned int threads; /* at least 1 */
	struct walk_options walk;
	struct stay_observer *observer; /* or NULL */
};

struct flow;

/*
 * @analysis and @selection must outlive it. If the flow is @optional, it costs nothing unless
 * flow_has_branches(). NULL if memory ran out.
 */
struct flow *flow_new(struct analysis *analysis, const struct selection *selection, bool optional);
void flow_free(struct flow *flow);

/*
 * Before the first record: also decode what the figures of the selected processes depend on, so
 * that they are the same as without a selection.
 */
void flow_take_kin(struct flow *flow);

/* Whether any CPU so far is known to trace branches. Raw PT does not say. */
bool flow_has_branches(const struct flow *flow);

struct code_map *flow_code_map(struct flow *flow);
struct record_sink *flow_sink(struct flow *flow);

/*
 * Call it once. Returns 0, the observer's error, another negative errno, or
 *   -ENODATA  the trace has no branch packets
 *   -E2BIG    it has more than MAX_NODES different stacks
 */
int flow_decode(struct flow *flow, const struct flow_options *options);

const struct flow_totals *flow_totals(const struct flow *flow);

/* The selected owners that have stacks: the one after @owner, or the first if that is NULL. */
const struct owner *flow_next_owner(const struct flow *flow, const struct owner *owner);

#endif /* FLOW_FLOW_H */
