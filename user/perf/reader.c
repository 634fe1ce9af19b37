// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "perf/tasks.h"
#include "util/heap.h"
#include "util/util.h"

/*
 * Sideband is sent this far ahead of the trace, since the analysis may give a piece slightly later
 * times than the survey did.
 */
#define SIDEBAND_LEAD_TICKS (1u << 24)

bool perf_detect(const struct window *input)
{
	static const char *const magics[] = { PERF_MAGIC, "2ELIFREP", "PERFFILE" };

	for (size_t i = 0; i < ARRAY_SIZE(magics) && input->size >= PERF_MAGIC_BYTES; i++) {
		if (!memcmp(input->bytes, magics[i], PERF_MAGIC_BYTES))
			return true;
	}
	return false;
}

static int map_file(struct recording *recording, int fd, size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

	if (bytes == MAP_FAILED)
		return -errno;
	recording->bytes = bytes;
	recording->size = size;
	return 0;
}

static int spool(struct recording *recording, struct window *input)
{
	int fd = open_scratch_file(), err = fd < 0 ? fd : window_copy(input, fd);
	bool stored = fd >= 0 && !(err && input->size);

	if (!err)
		err = map_file(recording, fd, input->offset);
	if (fd >= 0)
		close(fd);
	if (stored)
		return err;
	return perf_refuse(
		recording,
		"it comes through a pipe, and its temporary copy cannot be written; set TMPDIR to a folder with room, or save it to a file first");
}

static int load(struct recording *recording, struct window *input)
{
	struct stat file;

	if (fstat(input->fd, &file) || !S_ISREG(file.st_mode) ||
	    lseek(input->fd, 0, SEEK_CUR) != (off_t)input->size)
		return spool(recording, input);
	window_skip(input, input->size);
	input->offset = file.st_size;
	return map_file(recording, input->fd, file.st_size);
}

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
	if (!err)
		err = record_put(sink, &trace, piece->bytes);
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

static void recording_done(struct recording *recording)
{
	struct aux_stream *aux_stream;

	for (size_t i = 0; i < recording->note_count; i++) {
		if (recording->notes[i].kind == NOTE_MAP)
			free(recording->notes[i].mapping);
	}
	map_for_each(&recording->aux_streams, aux_stream) {
		free(aux_stream->chunks);
		free(aux_stream->halts);
		free(aux_stream->pieces);
	}
	free(recording->notes);
	free(recording->attrs);
	map_clear(&recording->attr_of_id);
	map_clear(&recording->aux_streams);
	map_clear(&recording->spaces);
	if (recording->bytes)
		munmap((void *)recording->bytes, recording->size);
}

int perf_read(struct window *input, struct record_sink *sink, struct perf_state *state)
{
	struct recording recording = {
		.state = state,
		.attr_of_id = MAP_OF(uint64_t, size_t),
		.aux_streams = MAP_OF(uint32_t, struct aux_stream),
		.spaces = MAP_OF(uint64_t, struct space),
	};
	int err = load(&recording, input);

	if (!err)
		err = perf_parse(&recording);
	state->per_thread = !recording.info.per_cpu;
	if (!err)
		err = perf_join_aux_streams(&recording);
	if (!err)
		err = perf_survey(&recording);
	if (!err)
		err = put_all(&recording, sink);
	recording_done(&recording);
	return err;
}
