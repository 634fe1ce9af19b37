// SPDX-License-Identifier: MIT
#include "flow/flow.h"

#include <pthread.h>
#include <stdlib.h>

#include "flow/kin.h"
#include "flow/pieces.h"
#include "util/pipeline.h"
#include "util/util.h"

/* The longest time from a sched_switch record to the switch of stacks, on the slowest machine. */
#define SWITCH_NS 200000

/* TSC ticks per ns, assumed for a trace whose times are not in ns. */
#define ASSUMED_GHZ 3

struct flow {
	struct trace_index trace_index;
	struct tree tree;
	struct flow_totals totals;

	struct walk_options walk;
	pthread_mutex_t lock;		  /* for .walkers */
	LIST_OF(struct walker *) walkers; /* the idle ones; the last has the warmest caches */
};

struct job {
	struct flow *flow;
	struct piece piece;
};

static uint64_t switch_time(const struct flow *flow)
{
	bool in_ns = analysis_host(flow->trace_index.analysis)->flags & PTWHO_HOST_HAS_CLOCK;

	return in_ns ? SWITCH_NS : SWITCH_NS * ASSUMED_GHZ;
}

static bool has_branches(const struct trace_index *trace_index)
{
	const struct cpu_trace *cpu_trace;

	map_for_each(&trace_index->cpu_traces, cpu_trace) {
		if (cpu_trace->reached && cpu_trace_has_branches(cpu_trace))
			return true;
	}
	return false;
}

static bool lacks_cycles(const struct trace_index *trace_index)
{
	const struct cpu_trace *cpu_trace;

	map_for_each(&trace_index->cpu_traces, cpu_trace) {
		if ((cpu_trace->setup.rtit_ctl & (RTIT_BRANCH_EN | RTIT_CYC_EN)) == RTIT_BRANCH_EN)
			return true;
	}
	return false;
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
		job->piece.error = -ENOMEM;
		return;
	}
	walker_walk(walker, &job->piece);
	pthread_mutex_lock(&flow->lock);
	if (list_append(&flow->walkers, walker))
		walker_free(walker);
	pthread_mutex_unlock(&flow->lock);
}

static void release_job(void *job)
{
	free(((struct job *)job)->piece.moves.at);
}

static int play(struct flow *flow, struct pieces *pieces, struct pipeline *pipeline,
		struct replay *replay)
{
	struct move_list played = {};
	struct job *job;
	int err = 0;

	while (!err) {
		while ((job = pipeline_vacancy(pipeline)) &&
		       (err = pieces_next(pieces, &job->piece)) > 0) {
			/* Reuse a played list: fresh memory takes a page fault per 100 moves. */
			job->flow = flow;
			job->piece.moves = played;
			played = (struct move_list){};
			pipeline_submit(pipeline);
		}
		free(played.at);
		if (err < 0)
			return err;
		job = pipeline_take(pipeline);
		if (!job)
			return replay_finish(replay);
		flow->totals.mismatches += job->piece.mismatches;
		err = job->piece.error ?: replay_take(replay, &job->piece);
		played = job->piece.moves;
		job->piece.moves = (struct move_list){};
	}
	free(played.at);
	return err;
}

int flow_decode(struct flow *flow, const struct flow_options *options)
{
	struct replay_config config = {
		&flow->trace_index, &flow->tree,       &flow->totals,
		options->observer,  switch_time(flow), options->walk.places
	};
	struct pieces pieces = { &flow->trace_index, switch_time(flow) };
	struct pipeline *pipeline;
	struct replay *replay;
	int err = flow->trace_index.takes_kin ? kin_select(&flow->trace_index) : 0;

	if (err)
		return err;
	if (!has_branches(&flow->trace_index))
		return -ENODATA;
	flow->totals.lacks_cycles = lacks_cycles(&flow->trace_index);
	flow->walk = options->walk;
	replay = replay_new(&config);
	pipeline = pipeline_new(options->threads, sizeof(struct job), walk_piece);
	err = replay && pipeline ? pieces_start(&pieces) : -ENOMEM;
	if (!err)
		err = play(flow, &pieces, pipeline, replay);
	flow->totals.decoded_bytes = pieces.bytes;
	pipeline_free(pipeline, release_job);
	replay_free(replay);
	pieces_done(&pieces);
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
	free(flow->walkers.at);
	tree_done(&flow->tree);
	trace_index_done(&flow->trace_index);
	code_map_free(flow->trace_index.code_map);
	pthread_mutex_destroy(&flow->lock);
	free(flow);
}
