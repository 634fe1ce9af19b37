// SPDX-License-Identifier: MIT
/*
 * Finds the time for which the files have only the trace, only the sideband, or neither.
 *
 * perf copies sideband at once, but a CPU's trace only when enough of it has come. So where
 * --switch-output begins a new file, the trace that belongs to the last records of one file is in
 * the next.
 */
#include <stdlib.h>

#include "perf/recording.h"
#include "util/util.h"

/* When perf ends, it stops all CPUs within about this time, unless the host is large and busy. */
#define STOPPING_MS 10

static void find_accounted_chunks(struct aux_stream *aux_stream)
{
	uint64_t reached = 0;
	size_t next = 0;

	for (size_t i = 1; i < aux_stream->chunk_count; i++) {
		struct chunk *chunk = &aux_stream->chunks[i];

		reached = max_u64(reached, chunk[-1].offset);
		for (; next < aux_stream->halt_count && reached < chunk->offset; next++) {
			if (aux_stream->halts[next].start > reached)
				break;
			reached = max_u64(reached, aux_stream->halts[next].offset);
		}
		chunk->is_accounted_for = reached >= chunk->offset;
	}
}

/* Marks the files between which a stream's offsets jump. */
static void find_holes_in_trace(struct recording *recording, const struct aux_stream *aux_stream)
{
	for (size_t i = 1; i < aux_stream->chunk_count && !recording->info.snapshot; i++) {
		const struct chunk *chunk = &aux_stream->chunks[i], *last = chunk - 1;

		if (last->offset + last->size - chunk->offset <= PERF_MAX_PADDING ||
		    chunk->is_accounted_for)
			continue;
		for (size_t file = last->file + 1; file <= chunk->file; file++)
			recording->files[file].follows_hole = true;
	}
}

/* Marks the files in which a CPU begins with another thread than it was left with. */
static int find_holes_in_switches(struct recording *recording)
{
	struct {
		int32_t tid;
		size_t file;
	} *last = calloc(PTWHO_MAX_CPUS, sizeof(*last));
	size_t file = 0;

	if (!last)
		return -ENOMEM;
	for (size_t i = 0; i < recording->note_count; i++) {
		const struct note *note = &recording->notes[i];

		while (file + 1 < recording->file_count &&
		       recording->files[file + 1].first_note <= i)
			file++;
		if (note->kind != NOTE_OUT)
			continue;
		/* A thread that has exited has the tid -1. */
		if (last[note->cpu].file != file && last[note->cpu].tid > 0 && note->ids.tid >= 0 &&
		    last[note->cpu].tid != note->ids.tid)
			recording->files[file].follows_hole = true;
		last[note->cpu].tid = note->other.tid;
		last[note->cpu].file = file;
	}
	free(last);
	return 0;
}

/* On each CPU, says that records were lost just before its first one in the file. */
static int add_hole(struct recording *recording, size_t first_note, size_t end)
{
	bool seen[PTWHO_MAX_CPUS] = {};
	int err = 0;

	recording->state->lacks_middle = true;
	for (size_t i = first_note; !err && i < end; i++) {
		const struct note *note = &recording->notes[i];

		if (note->cpu == PTWHO_NO_CPU || seen[note->cpu])
			continue;
		seen[note->cpu] = true;
		err = perf_add_note(recording, &(struct note){ .kind = NOTE_LOST,
							       .time = note->time - 1,
							       .cpu = note->cpu,
							       .ids = { NO_TASK, NO_TASK } });
	}
	return err;
}

/*
 * perf begins each file with a list of the threads and mappings that exist. That is news only in
 * the first file and after a missing one.
 */
static void drop_repeated_lists(struct recording *recording)
{
	size_t kept = 0;

	for (size_t i = 0; i < recording->note_count; i++) {
		struct note *note = &recording->notes[i];

		if (i >= recording->files[1].first_note && note->is_listed && !note->time) {
			if (note->kind == NOTE_MAP)
				free(note->mapping);
			continue;
		}
		note->order = kept;
		recording->notes[kept++] = *note;
	}
	recording->note_count = kept;
}

int perf_join_files(struct recording *recording)
{
	size_t note_count = recording->note_count;
	struct aux_stream *aux_stream;
	int err;

	map_for_each(&recording->aux_streams, aux_stream)
		find_accounted_chunks(aux_stream);
	if (recording->file_count == 1)
		return 0;
	map_for_each(&recording->aux_streams, aux_stream)
		find_holes_in_trace(recording, aux_stream);
	err = find_holes_in_switches(recording);

	for (size_t i = 1; !err && i < recording->file_count; i++) {
		const struct perf_file *file = &recording->files[i];
		size_t end = i + 1 < recording->file_count ? file[1].first_note : note_count;

		if (!file->follows_hole)
			continue;
		for (size_t at = file->first_note; at < end; at++) {
			if (recording->notes[at].is_listed)
				recording->notes[at].time = file->first_time - 1;
		}
		err = add_hole(recording, file->first_note, end);
	}
	drop_repeated_lists(recording);
	return err;
}

/*
 * A CPU that is given to one vCPU may not switch threads in a whole file. But the kernel's record
 * of each halt of the trace also says who was running.
 */
static int add_threads_at_halts(struct recording *recording)
{
	const struct aux_stream *aux_stream;
	int err = 0;

	map_for_each(&recording->aux_streams, aux_stream) {
		const struct halt *halt = aux_stream->halts;

		if (err || !aux_stream->halt_count || aux_stream->has_trace_start || !halt->time ||
		    halt->running.tid < 0)
			continue;
		err = perf_add_note(recording, &(struct note){ .kind = NOTE_IN,
							       .time = halt->time,
							       .cpu = aux_stream->cpu,
							       .ids = halt->running,
							       .is_at_halt = true });
	}
	perf_sort_notes(recording);
	return err;
}

/*
 * The thread of a CPU's first switch record has run since the CPU's records began. In a recording
 * of one file, that was before its trace began.
 */
int perf_find_first_threads(struct recording *recording)
{
	uint64_t *since = calloc(PTWHO_MAX_CPUS, sizeof(*since));
	bool seen[PTWHO_MAX_CPUS] = {};
	int err = since ? 0 : -ENOMEM;

	if (!err && !recording->is_one_file && !recording->follows_tasks)
		err = add_threads_at_halts(recording);
	for (size_t i = 0, count = recording->note_count; i < count && !err; i++) {
		struct note note = recording->notes[i];

		if (note.cpu == PTWHO_NO_CPU || seen[note.cpu])
			continue;
		since[note.cpu] = since[note.cpu] ?: note.time;
		seen[note.cpu] = note.kind <= NOTE_IN || note.kind == NOTE_LOST;
		if (note.kind == NOTE_OUT || note.is_at_halt) {
			note.kind = NOTE_IN;
			note.is_at_halt = false;
			note.time = recording->is_one_file ? 1 : max_u64(since[note.cpu] - 1, 1);
			err = perf_add_note(recording, &note);
		}
	}
	free(since);
	return err;
}

/*
 * The kernel reports a loss when it ends. The analysis must hear of it before the trace of that
 * time, so each gets another note, just after the last record that its CPU kept.
 */
int perf_date_losses(struct recording *recording)
{
	uint64_t *last = calloc(PTWHO_MAX_CPUS, sizeof(*last));
	int err = last ? 0 : -ENOMEM;

	for (size_t i = 0, count = recording->note_count; i < count && !err; i++) {
		struct note note = recording->notes[i];
		uint64_t since = 0;

		if (note.cpu != PTWHO_NO_CPU) {
			since = last[note.cpu];
			last[note.cpu] = note.time;
		}
		if (note.kind != NOTE_LOST)
			continue;
		note.kind = NOTE_LOSS_BEGINS;
		note.loss.end = note.time;
		note.time = since ?: note.time;
		err = perf_add_note(recording, &note);
	}
	free(last);
	return err;
}

static void find_first_and_last_notes(struct recording *recording)
{
	for (size_t i = 0; i < recording->note_count; i++) {
		const struct note *note = &recording->notes[i];
		uint32_t key = recording->info.per_cpu ? note->cpu : (uint32_t)note->ids.tid;
		struct aux_stream *aux_stream = map_find(&recording->aux_streams, &key);

		if (!aux_stream || !note->time)
			continue;
		aux_stream->first_note = aux_stream->first_note ?: note->time;
		aux_stream->last_note = note->time;
	}
}

/* Marks the trace whose sideband is in an earlier file. */
static int mark_start(struct recording *recording, const struct aux_stream *aux_stream)
{
	struct note note = {
		.kind = NOTE_EARLY_TRACE,
		.time = aux_stream->start,
		.cpu = aux_stream->cpu,
		.ids = { NO_TASK, NO_TASK },
		.loss = { 1,
			  aux_stream->first_note ? aux_stream->first_note - 1 : aux_stream->end },
	};

	if (recording->is_one_file || aux_stream->has_trace_start || !recording->info.per_cpu ||
	    !recording->has_switches || !note.time || note.time >= note.loss.end)
		return 0;
	recording->state->lacks_start = true;
	return perf_add_note(recording, &note);
}

static struct aux_stream_piece *last_piece(const struct aux_stream *aux_stream)
{
	return &aux_stream->pieces[aux_stream->piece_count - 1];
}

static bool is_empty(const struct aux_stream *aux_stream)
{
	return !aux_stream->pieces[0].size;
}

/* To stop tracing, perf moves to each CPU in turn. So all last halts are then of one thread. */
static bool was_stopped_by_perf(const struct recording *recording)
{
	const struct aux_stream *aux_stream;
	int32_t first = 0;

	map_for_each(&recording->aux_streams, aux_stream) {
		size_t count = aux_stream->halt_count;
		int32_t tid = count ? aux_stream->halts[count - 1].running.tid : 0;

		first = first ?: tid;
		if (tid <= 0 || tid != first)
			return false;
	}
	return map_count(&recording->aux_streams) > 1;
}

/* Whether the trace of the last records is still to come, in a later file or after the cut. */
static bool ends_early(const struct recording *recording)
{
	uint64_t slack = (uint64_t)STOPPING_MS * recording->host.tsc_khz;
	const struct aux_stream *aux_stream;

	if (recording->is_one_file || recording->info.snapshot || recording->follows_tasks ||
	    !recording->info.per_cpu || was_stopped_by_perf(recording))
		return false;
	map_for_each(&recording->aux_streams, aux_stream) {
		if (is_empty(aux_stream) || (aux_stream->end && !last_piece(aux_stream)->gap &&
					     aux_stream->end + slack < recording->last_time))
			return true;
	}
	return false;
}

/*
 * A gap lasts until the next trace. After a stream's last gap there is none, so the stream must be
 * made to last as long as the CPU should have been traced.
 */
static void mark_end(struct recording *recording, struct aux_stream *aux_stream, bool is_early)
{
	struct aux_stream_piece *last = last_piece(aux_stream);
	uint64_t end = recording->follows_tasks ? aux_stream->last_note : recording->last_time;

	if (aux_stream->halt_count)
		end = max_u64(end, aux_stream->halts[aux_stream->halt_count - 1].time);
	if (is_empty(aux_stream))
		aux_stream->start = aux_stream->end = recording->first_time;
	is_early |= aux_stream->halts_beyond && !recording->is_one_file;
	if (is_early && !last->gap && aux_stream->end && aux_stream->end < end) {
		last->gap = PTWHO_GAP_DAMAGED;
		recording->state->lacks_end = !recording->file_is_cut;
	}
	if (last->gap && aux_stream->end)
		aux_stream->end = max_u64(aux_stream->end, end);
	else if (is_empty(aux_stream))
		perf_drop_aux_stream(recording, aux_stream);
}

int perf_mark_missing(struct recording *recording)
{
	bool is_early = ends_early(recording);
	struct aux_stream *aux_stream;
	int err = 0;

	find_first_and_last_notes(recording);
	map_for_each(&recording->aux_streams, aux_stream) {
		err = err ?: mark_start(recording, aux_stream);
		mark_end(recording, aux_stream, is_early);
	}
	perf_sort_notes(recording);
	return err;
}
