// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/projection.h"
#include "stats/vcpu_lanes.h"
#include "util/util.h"

/* Which lanes are shown is known only at the end, so far more is kept until then. */
#define KEPT_SEGMENTS  500000
#define SHOWN_SEGMENTS 60000
#define MAX_LANES      16384

struct lane_key {
	uint64_t vm_id;
	int64_t vcpu;
};

struct lane *vcpu_lanes_find(const struct vcpu_lanes *lanes, const struct identity *vcpu)
{
	return map_find(&lanes->lanes, &(struct lane_key){ vcpu->vm_id, vcpu->vcpu });
}

/* NULL if it gets no lane, or after setting .error. */
static struct lane *get_lane(struct vcpu_lanes *lanes, const struct identity *who)
{
	struct lane *lane = vcpu_lanes_find(lanes, who);
	size_t count = map_count(&lanes->lanes);

	if (lane || count == MAX_LANES || !selection_has_vm(&lanes->selection->vms, who))
		return lane;
	lane = map_get(&lanes->lanes, &(struct lane_key){ who->vm_id, who->vcpu });
	if (lane)
		*lane = (struct lane){ identity_of_vcpu(who), count * LANE_STATES };
	else
		lanes->error = -ENOMEM;
	return lane;
}

/* Returns the lane if any of the time is selected. */
static struct lane *add(struct vcpu_lanes *lanes, const struct identity *who, enum lane_state state,
			uint64_t start, uint64_t end)
{
	struct lane *lane;

	if (lanes->error || !selection_clip(lanes->selection, &start, &end))
		return NULL;
	lane = get_lane(lanes, who);
	if (lane)
		lanes->error = strips_add(&lanes->strips, lane->first_strip + state, start, end,
					  ACTOR_FIRST_ROW);
	return lane;
}

static int take_span(struct listener *listener, const struct span *span)
{
	struct vcpu_lanes *lanes = container_of(listener, struct vcpu_lanes, listener);
	struct lane *lane;

	if (!span->who->vm_id || span->who->vcpu == NO_ID)
		return 0;
	lane = add(lanes, span->who, LANE_RUNNING, span->start, span->end);
	if (!lane)
		return lanes->error;
	lane->time += span->end - span->start;
	if (!lane->is_selected && selection_has_cpu(lanes->selection, span->cpu))
		lane->is_selected = selection_has_identity(lanes->selection, span->who);
	return lanes->error;
}

static int take_interval(struct vcpu_states *states, const struct vcpu_interval *interval)
{
	struct vcpu_lanes *lanes = container_of(states, struct vcpu_lanes, states);
	struct lane *lane;

	if (interval->state != PTWHO_RUN_HALTED)
		return 0;
	lane = add(lanes, interval->vcpu, LANE_HALTED, interval->start, interval->end);
	if (lane && !lane->is_selected && selection_has_cpu(lanes->selection, interval->cpu))
		lane->is_selected = selection_has_identity(lanes->selection, interval->vcpu);
	return lanes->error;
}

static bool take_stall(struct stalls *finder, const struct identity *vcpu, uint64_t start,
		       uint64_t end)
{
	struct vcpu_lanes *lanes = container_of(finder, struct vcpu_lanes, worst.finder);
	struct lane *lane = add(lanes, vcpu, LANE_STALLED, start, end);

	if (lane) {
		lane->worst_stall = max_u64(lane->worst_stall, end - start);
		if (!lane->is_selected && !lanes->selection->cpus.count)
			lane->is_selected = selection_has_identity(lanes->selection, vcpu);
	}
	return lanes->is_among_worst(finder, vcpu, start, end);
}

static bool comes_before(const struct lane *a, const struct lane *b)
{
	if (a->worst_stall != b->worst_stall)
		return a->worst_stall > b->worst_stall;
	if (a->time != b->time)
		return a->time > b->time;
	return a->first_strip < b->first_strip;
}

/* Puts @lane in its place among those shown. Returns the one for which there is no room, if any. */
static struct lane *offer(struct vcpu_lanes *lanes, struct lane *lane)
{
	for (size_t i = 0; i < lanes->shown_count; i++) {
		struct lane *other = lanes->shown[i];

		if (comes_before(lane, other)) {
			lanes->shown[i] = lane;
			lane = other;
		}
	}
	if (lanes->shown_count == SHOWN_LANES)
		return lane;
	lanes->shown[lanes->shown_count++] = lane;
	return NULL;
}

int vcpu_lanes_finish(struct vcpu_lanes *lanes)
{
	struct lane *lane;

	if (vcpu_states_finish(&lanes->states) || stalls_finish(&lanes->worst.finder) ||
	    lanes->error)
		return -ENOMEM;
	for (size_t i = 0; i < lanes->worst.count; i++) {
		lane = vcpu_lanes_find(lanes, &lanes->worst.stalls[i]->who);
		if (lane)
			lane->is_selected = true;
	}
	map_for_each(&lanes->lanes, lane) {
		const struct lane *dropped = lane->is_selected ? offer(lanes, lane) : lane;

		lanes->selected_count += lane->is_selected;
		for (size_t state = 0; dropped && state < LANE_STATES; state++)
			strips_clear(&lanes->strips, dropped->first_strip + state);
	}
	return strips_shrink(&lanes->strips, SHOWN_SEGMENTS);
}

const struct strip *lane_strip(const struct vcpu_lanes *lanes, const struct lane *lane,
			       enum lane_state state)
{
	static const struct strip empty;
	size_t index = lane->first_strip + state;

	return index < lanes->strips.count ? &lanes->strips.at[index] : &empty;
}

void vcpu_lanes_init(struct vcpu_lanes *lanes, struct analysis *analysis,
		     const struct selection *selection, size_t max_stalls)
{
	memset(lanes, 0, sizeof(*lanes));
	lanes->selection = selection;
	lanes->lanes = MAP_OF(struct lane_key, struct lane);
	strips_init(&lanes->strips, KEPT_SEGMENTS);
	lanes->listener.span = take_span;
	analysis_listen(analysis, &lanes->listener);
	vcpu_states_init(&lanes->states, analysis);
	lanes->states.interval = take_interval;
	worst_stalls_init(&lanes->worst, &lanes->states, selection, MIN_STALL_NS, max_stalls);
	lanes->is_among_worst = lanes->worst.finder.wants;
	lanes->worst.finder.wants = take_stall;
}

void vcpu_lanes_done(struct vcpu_lanes *lanes)
{
	worst_stalls_done(&lanes->worst);
	vcpu_states_done(&lanes->states);
	strips_done(&lanes->strips);
	map_clear(&lanes->lanes);
}
