// SPDX-License-Identifier: MIT
#include "flow/pieces.h"

#include <stdlib.h>

#include "util/util.h"

/* A piece of trace has about this size, so that its moves stay in the cache until the replay. */
#define PIECE_BYTES (24u << 10)

/* One CPU's next piece, from the time anchor .first to .last. */
struct cutter {
	const struct cpu_trace *cpu_trace;
	size_t first, last;
	size_t cut; /* where the piece would begin if all trace were selected */
};

/* Whether the trace from @start to @end is selected. */
static bool is_wanted(const struct pieces *pieces, const struct cpu_trace *cpu_trace,
		      uint64_t start, uint64_t end)
{
	const struct selection *selection = pieces->trace_index->selection;
	uint64_t margin = pieces->margin;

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

/* The next PSB after the time anchor @at, or else the last anchor. */
static size_t next_psb(const struct cpu_trace *cpu_trace, size_t at)
{
	do
		at++;
	while (at + 1 < cpu_trace->time_anchors.count && !cpu_trace->time_anchors.at[at].is_psb);
	return at;
}

/* Moves @cutter on to its CPU's next piece, if there is one, and lets it wait for its turn. */
static int cut_next(struct pieces *pieces, struct cutter *cutter)
{
	const struct cpu_trace *cpu_trace = cutter->cpu_trace;
	const struct time_anchor *anchors = cpu_trace->time_anchors.at;

	cutter->first = cutter->last;
	while (cutter->last + 1 < cpu_trace->time_anchors.count) {
		size_t from = cutter->last, to = next_psb(cpu_trace, from);
		uint64_t bytes = anchors[to].offset - anchors[from].offset;
		bool is_open = cutter->first < from;

		/* A cut moves a few ns between functions, so no selection may move the cuts. */
		if (!anchors[cutter->cut].is_psb ||
		    anchors[from].offset - anchors[cutter->cut].offset >= PIECE_BYTES) {
			if (is_open)
				break;
			cutter->cut = from;
		}
		/* The lists take room in proportion to the trace that they describe. */
		spill_touch(&pieces->trace_index->spill, bytes);
		if (anchors[from].is_psb &&
		    is_wanted(pieces, cpu_trace, anchors[from].time, anchors[to].time))
			pieces->bytes += bytes;
		else if (is_open)
			break;
		else
			cutter->first = to;
		cutter->last = to;
	}
	if (cutter->first == cutter->last)
		return 0;
	return heap_push(&pieces->waiting, anchors[cutter->first].time, cpu_trace->cpu, cutter);
}

int pieces_start(struct pieces *pieces)
{
	const struct map *cpu_traces = &pieces->trace_index->cpu_traces;
	const struct cpu_trace *cpu_trace;
	struct cutter *cutter;
	int err = 0;

	pieces->cutters = cutter = calloc(map_count(cpu_traces) + 1, sizeof(*cutter));
	if (!cutter)
		return -ENOMEM;
	map_for_each(cpu_traces, cpu_trace) {
		cutter->cpu_trace = cpu_trace;
		if (!err && cpu_trace->sched_intervals.count)
			err = cut_next(pieces, cutter++);
	}
	return err;
}

int pieces_next(struct pieces *pieces, struct piece *piece)
{
	struct cutter *cutter;

	if (!pieces->waiting.count)
		return 0;
	cutter = heap_pop(&pieces->waiting);
	*piece = (struct piece){ cutter->cpu_trace, cutter->first, cutter->last };
	return cut_next(pieces, cutter) ?: 1;
}

void pieces_done(struct pieces *pieces)
{
	heap_done(&pieces->waiting);
	free(pieces->cutters);
}
