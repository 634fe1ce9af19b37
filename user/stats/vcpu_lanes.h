/* SPDX-License-Identifier: MIT */
/* When each vCPU ran, was halted and was stalled, and the worst stalls, in bounded memory. */
#ifndef STATS_VCPU_LANES_H
#define STATS_VCPU_LANES_H

#include "stats/strips.h"
#include "stats/worst_stalls.h"

#define SHOWN_LANES 48

/*
 * Each has a strip of its own, since they are found at different times. Running is all time on a
 * CPU, so a stall that is spent in the host is in two.
 */
enum lane_state {
	LANE_RUNNING,
	LANE_HALTED,
	LANE_STALLED,
	LANE_STATES
};

struct lane {
	struct identity vcpu;
	size_t first_strip;
	uint64_t worst_stall, time;
	bool is_selected; /* then all of it is shown */
};

struct vcpu_lanes {
	struct listener listener;
	struct vcpu_states states;
	struct worst_stalls worst;
	bool (*is_among_worst)(struct stalls *stalls, const struct identity *vcpu, uint64_t start,
			       uint64_t end);
	const struct selection *selection;
	struct map lanes;
	struct strips strips;
	int error;

	/* vcpu_lanes_finish() sets these. Those that stalled longest are shown, and then the
	 * busiest. */
	struct lane *shown[SHOWN_LANES];
	size_t shown_count, selected_count;
};

/* Adds itself to @analysis, and keeps up to @max_stalls. */
void vcpu_lanes_init(struct vcpu_lanes *lanes, struct analysis *analysis,
		     const struct selection *selection, size_t max_stalls);
/* After analysis_finish(). Returns 0 or -ENOMEM. */
int vcpu_lanes_finish(struct vcpu_lanes *lanes);
void vcpu_lanes_done(struct vcpu_lanes *lanes);

/* NULL if it has none. */
struct lane *vcpu_lanes_find(const struct vcpu_lanes *lanes, const struct identity *vcpu);
const struct strip *lane_strip(const struct vcpu_lanes *lanes, const struct lane *lane,
			       enum lane_state state);

#endif /* STATS_VCPU_LANES_H */
