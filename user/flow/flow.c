// SPDX-License-Identifier: MIT
#include "flow/flow.h"
#include "flow/kin.h"

#include <pthread.h>
#include <stdlib.h>

#include "util/pipeline.h"
#include "util/util.h"

/* A piece of trace has about this size, so that its moves stay in the cache until the replay. */
#define PIECE_BYTES (24u << 10)

/* The longest time from a sched_switch record to the switch of stacks, on the slowest machine. */
#define SWITCH_NS 200000

/* TSC ticks per ns, assumed for a trace whose times are not in ns. */
#define ASSUMED_GHZ 3

struct flow {
	struct trace_index trace_index;
	struct tree tree;
	struct flow_totals totals;
	LIST_OF(struct piece) pieces;

	struct walk_options walk;
	pthread_mutex_t lock;		  /* for .walkers */
	LIST_OF(struct walker *) walkers; /* the idle ones; the last has the warmest caches */
};

struct job {
	struct flow *flow;
	struct piece *piece;
};

static uint64_t switch_time(const struct flow *flow)
{
	bool in_ns = analysis_host(flow->trace_index.analysis)->flags & PTWHO_HOST_HAS_CLOCK;

	return in_ns ? SWITCH_NS : SWITCH_NS * ASSUMED_GHZ;
}

/*
 * Whether the trace from @start to @end is selected. A margin on both sides takes in the switches
 * to and from a selected thread.
 */
static bool is_wanted(const struct flow *flow, const struct cpu_trace *cpu_trace, uint64_t start,
		      uint64_t end)
{
	const struct selection *selection = flow->trace_index.selection;
	uint64_t margin = switch_time(flow);

	if (selection->resolved && (end < selection->start || start >= selection->end))
		return false;
	if (!selection_names_someone(selection))
		return true;
	for (size_t at = cpu_trace_sched_interval_at(cpu_trace, start - min_u64(start, margin));
	     at < cpu_trace->sched_intervals.count &&
	     cpu_trace->sched_intervals.at[at].start <= end + margin;
	     at++) {
		const struct owner *owner = cpu_trace->sched_intervals.at[at].owner;

		if (owner->selected && (!owner->needed_until || start <= owner->needed_until))
			return true;
	}
	return false;
}

static int cut_cpu_trace(struct flow *flow, const struct cpu_trace *cpu_trace)
{
	const struct time_anchor *anchors = cpu_trace->time_anchors.at;
	struct piece *open = NULL;
	size_t cut = 0;

	for (size_t first = 0, last = 1; last < cpu_trace->time_anchors.count; last++) {
		uint64_t bytes = anchors[last].offset - anchors[first].offset;

		if (!anchors[last].is_psb && last + 1 < cpu_trace->time_anchors.count)
			continue;
		/* A cut moves a few ns between functions, so no selection may move the cuts. */
		if (!anchors[cut].is_psb ||
		    anchors[first].offset - anchors[cut].offset >= PIECE_BYTES) {
			cut = first;
			open = NULL;
		}
		if (!anchors[first].is_psb ||
		    !is_wanted(flow, cpu_trace, anchors[first].time, anchors[last].time)) {
			open = NULL;
			bytes = 0;
		} else if (open) {
			open->last = last;
		} else {
			if (list_append(&flow->pieces, (struct piece){ cpu_trace, first, last }))
				return -ENOMEM;
			open = &flow->pieces.at[flow->pieces.count - 1];
		}
		flow->totals.decoded_bytes += bytes;
		first = last;
	}
	return 0;
}

static int compare_pieces(const void *left, const void *right)
{
	const struct piece *a = left, *b = right;
	uint64_t first = a->cpu_trace->time_anchors.at[a->first].time;
	uint64_t second = b->cpu_trace->time_anchors.at[b->first].time;

	if (first != second)
		return first < second ? -1 : 1;
	if (a->cpu_trace != b->cpu_trace)
		return a->cpu_trace->cpu < b->cpu_trace->cpu ? -1 : 1;
	return a->first < b->first ? -1 : 1;
}

static int cut_pieces(struct flow *flow)
{
	const struct cpu_trace *cpu_trace;
	bool has_branches = false;
	int err = 0;

	map_for_each(&flow->trace_index.cpu_traces, cpu_trace) {
		has_branches |= cpu_trace->reached && cpu_trace_has_branches(cpu_trace);
		for (size_t i = 0; i < cpu_trace->extents.count; i++)
			flow->totals.trace_bytes += cpu_trace->extents.at[i].size;
		if (!err && cpu_trace->sched_intervals.count)
			err = cut_cpu_trace(flow, cpu_trace);
	}
	if (flow->pieces.count)
		qsort(flow->pieces.at, flow->pieces.count, sizeof(struct piece), compare_pieces);
	if (err)
		return err;
	return has_branches ? 0 : -ENODATA;
}

static void walk_piece(void *argument)
{
	struct job *job = argument;
	struct flow *flow = job->flow;
	struct walker *walker;

	pthread_mutex_lock(&flow->lock);
	walker = flow->walkers.count ? flow->walkers.at[--flow->walkers.count] :
				       walker_new(&flow->trace_index, &flow->walk);
	pthread_mutex_unlock(&flow->lock);
	if (!walker) {
		job->piece->error = -ENOMEM;
		return;
	}
	walker_walk(walker, job->piece);
	pthread_mutex_lock(&flow->lock);
	if (list_append(&flow->walkers, walker))
		walker_free(walker);
	pthread_mutex_unlock(&flow->lock);
}

static void release_job(void *job)
{
}

static int play(struct flow *flow, struct pipeline *pipeline, struct replay *replay)
{
	struct piece *played = NULL;
	size_t submitted = 0;
	struct job *job;
	int err = 0;

	while (!err) {
		while (submitted < flow->pieces.count && (job = pipeline_vacancy(pipeline))) {
			*job = (struct job){ flow, &flow->pieces.at[submitted++] };
			/* Reuse a played list: fresh memory takes a page fault per 100 moves. */
			if (played) {
				job->piece->moves = played->moves;
				played->moves = (struct move_list){};
			}
			pipeline_submit(pipeline);
		}
		job = pipeline_take(pipeline);
		if (!job)
			return replay_finish(replay);
		flow->totals.mismatches += job->piece->mismatches;
		played = job->piece;
		err = played->error ?: replay_take(replay, played);
	}
	return err;
}

int flow_decode(struct flow *flow, const struct flow_options *options)
{
	struct replay_config config = {
		&flow->trace_index, &flow->tree,       &flow->totals,
		options->observer,  switch_time(flow), options->walk.places
	};
	struct pipeline *pipeline;
	struct replay *replay;
	int err = flow->trace_index.takes_kin ? kin_select(&flow->trace_index) : 0;

	if (!err)
		err = cut_pieces(flow);
	if (err)
		return err;
	flow->walk = options->walk;
	replay = replay_new(&config);
	pipeline = pipeline_new(options->threads, sizeof(struct job), walk_piece);
	err = replay && pipeline ? play(flow, pipeline, replay) : -ENOMEM;
	pipeline_free(pipeline, release_job);
	replay_free(replay);
	return err && flow->tree.node_count == MAX_NODES ? -E2BIG : err;
}

const struct flow_totals *flow_totals(const struct flow *flow)
{
	return &flow->totals;
}

const struct owner *flow_next_owner(const struct flow *flow, const struct owner *owner)
{
	do
		owner = map_next(&flow->trace_index.owners, owner);
	while (owner && !(owner->selected && owner->root));
	return owner;
}

void flow_take_kin(struct flow *flow)
{
	flow->trace_index.takes_kin = selection_names_someone(flow->trace_index.selection);
}

bool flow_has_branches(const struct flow *flow)
{
	return flow->trace_index.has_branches;
}

struct code_map *flow_code_map(struct flow *flow)
{
	return flow->trace_index.code_map;
}

struct record_sink *flow_sink(struct flow *flow)
{
	return &flow->trace_index.sink;
}

struct flow *flow_new(struct analysis *analysis, const struct selection *selection, bool optional)
{
	struct flow *flow = calloc(1, sizeof(*flow));
	struct code_map *code_map = flow ? code_map_new() : NULL;

	if (!code_map) {
		free(flow);
		return NULL;
	}
	pthread_mutex_init(&flow->lock, NULL);
	trace_index_init(&flow->trace_index, analysis, selection, code_map);
	flow->trace_index.optional = optional;
	return flow;
}

void flow_free(struct flow *flow)
{
	if (!flow)
		return;
	for (size_t i = 0; i < flow->walkers.count; i++)
		walker_free(flow->walkers.at[i]);
	for (size_t i = 0; i < flow->pieces.count; i++)
		free(flow->pieces.at[i].moves.at);
	free(flow->walkers.at);
	free(flow->pieces.at);
	tree_done(&flow->tree);
	trace_index_done(&flow->trace_index);
	code_map_free(flow->trace_index.code_map);
	pthread_mutex_destroy(&flow->lock);
	free(flow);
}
