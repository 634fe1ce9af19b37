// SPDX-License-Identifier: MIT
#include "perf/tasks.h"
#include "perf/tracepoints.h"
#include "util/heap.h"
#include "util/util.h"

/*
 * Sideband is sent this far ahead of the trace, since the analysis may give a piece slightly later
 * times than the survey did.
 */
#define SIDEBAND_LEAD_TICKS (1u << 24)

static int put(struct record_sink *sink, uint16_t type, uint32_t cpu, uint64_t time,
	       const void *payload, size_t size)
{
	struct ptwho_record record = { .size = size, .type = type, .cpu = cpu, .time = time };

	return record_put(sink, &record, payload);
}

static int put_clock(struct record_sink *sink, const struct aux_stream *aux_stream, uint32_t kind,
		     uint64_t tsc)
{
	struct ptwho_clock clock = { .tsc = tsc, .kind = kind };

	return tsc ? put(sink, PTWHO_RECORD_CLOCK, aux_stream->cpu, tsc, &clock, sizeof(clock)) : 0;
}

static int put_piece(struct tasks *tasks, struct aux_stream *aux_stream)
{
	const struct aux_stream_piece *piece = &aux_stream->pieces[aux_stream->sent++];
	bool is_last = aux_stream->sent == aux_stream->piece_count;
	struct record_sink *sink = tasks->sink;
	struct ptwho_gap gap = { piece->gap };
	struct ptwho_record trace = {
		.size = piece->size,
		.type = PTWHO_RECORD_TRACE,
		.cpu = aux_stream->cpu,
		.offset = aux_stream->offset,
	};
	int err = tasks_walk(tasks,
			     (is_last ? aux_stream->end : piece->reached) + SIDEBAND_LEAD_TICKS);

	aux_stream->offset += piece->size;
	if (!err && trace.size)
		err = record_put(sink, &trace, piece->bytes);
	if (!err && piece->is_anchor)
		err = put_clock(sink, aux_stream, PTWHO_CLOCK_TICK, piece->halt_time);
	if (!err && gap.cause)
		err = put(sink, PTWHO_RECORD_GAP, aux_stream->cpu, piece->reached, &gap,
			  sizeof(gap));
	if (!err && is_last)
		err = put_clock(sink, aux_stream, PTWHO_CLOCK_STOP, aux_stream->end);
	return err;
}

static int put_aux_streams(struct recording *recording, struct tasks *tasks)
{
	struct heap waiting = {}, started = {};
	struct record_sink *sink = tasks->sink;
	struct aux_stream *aux_stream;
	int err = 0;

	map_for_each(&recording->aux_streams, aux_stream) {
		if (!err)
			err = heap_push(&waiting, aux_stream->start, aux_stream->cpu, aux_stream);
	}
	while (!err && waiting.count) {
		aux_stream = heap_pop(&waiting);
		err = put(sink, PTWHO_RECORD_CPU, aux_stream->cpu, 0, &recording->setup,
			  sizeof(recording->setup));
		if (!err)
			err = tasks_walk(tasks, aux_stream->start);
		if (!err)
			err = put_clock(sink, aux_stream, PTWHO_CLOCK_START, aux_stream->start);
		if (!err)
			err = heap_push(&started, aux_stream->start, aux_stream->cpu, aux_stream);
	}
	while (!err && started.count) {
		aux_stream = heap_pop(&started);
		err = put_piece(tasks, aux_stream);
		if (!err && aux_stream->sent < aux_stream->piece_count)
			err = heap_push(&started, aux_stream->pieces[aux_stream->sent - 1].reached,
					aux_stream->cpu, aux_stream);
	}
	heap_done(&waiting);
	heap_done(&started);
	return err;
}

static int put_all(struct recording *recording, struct record_sink *sink)
{
	struct tasks tasks;
	int err;

	tasks_init(&tasks, recording, sink);
	/* Without switch records, or TSC packets to match them to, treat it as a raw trace. */
	if (recording->has_switches && recording->setup.rtit_ctl & RTIT_TSC_EN)
		recording->host.flags |= PTWHO_HOST_SIDEBAND;
	else
		tasks.next = recording->note_count;

	err = put(sink, PTWHO_RECORD_HOST, PTWHO_NO_CPU, 0, &recording->host,
		  sizeof(recording->host));
	if (!err)
		err = put_aux_streams(recording, &tasks);
	if (!err)
		err = tasks_walk(&tasks, UINT64_MAX);
	if (!err && !recording->state->cut)
		err = put(sink, PTWHO_RECORD_END, PTWHO_NO_CPU, 0, NULL, 0);
	tasks_done(&tasks);
	return err;
}

static int parse_files(struct recording *recording)
{
	int err = 0;

	for (size_t i = 0; !err && i < recording->file_count; i++) {
		recording->files[i].first_note = recording->note_count;
		err = perf_parse(recording, &recording->files[i]);
	}
	return err ?: perf_describe(recording);
}

static int read_recording(struct recording *recording, struct record_sink *sink)
{
	int err = parse_files(recording);

	recording->state->per_thread = !recording->info.per_cpu;
	if (!err)
		err = perf_join_files(recording);
	if (!err)
		err = perf_join_aux_streams(recording);
	if (!err)
		err = perf_survey(recording);
	if (!err)
		err = perf_mark_missing(recording);
	if (!err)
		err = tracepoints_finish(recording);
	return err ?: put_all(recording, sink);
}

int perf_read(struct window *input, struct record_sink *sink, struct perf_state *state)
{
	struct recording recording;
	int err;

	recording_init(&recording, state);
	err = perf_load_input(&recording, input) ?: read_recording(&recording, sink);
	recording_done(&recording);
	return err;
}

int perf_read_paths(const char *const *paths, size_t count, struct record_sink *sink,
		    struct perf_state *state)
{
	struct recording recording;
	int err;

	recording_init(&recording, state);
	err = perf_load_paths(&recording, paths, count) ?: read_recording(&recording, sink);
	recording_done(&recording);
	return err;
}
