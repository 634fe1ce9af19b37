// SPDX-License-Identifier: MIT
/* Reads the records of a perf.data once, and lists the sideband (as notes) and the trace chunks. */
#include <stdlib.h>
#include <zstd.h>

#include "perf/recording.h"
#include "perf/tracepoints.h"
#include "util/array.h"
#include "util/util.h"

#define UNPACKED_BYTES (2 * (UINT16_MAX + 1ul))

/* This error stops the parse, but what was read before it is kept. */
#define DAMAGED (-EILSEQ)
/* So does this, which is no error. */
#define PEEKED (-ECANCELED)

struct event {
	struct perf_event_header header;
	const uint8_t *body;
	size_t size;
};

/* All compressed records are one zstd stream, and the records inside may straddle them. */
struct unpacker {
	ZSTD_DStream *stream;
	ZSTD_outBuffer out;
};

#define read_body(event, to) read_at(event, 0, to, sizeof(*(to)))

/* Copies @size bytes from offset @at of the record's body. Bytes past its end read as zero. */
static void read_at(const struct event *event, size_t at, void *to, size_t size)
{
	memset(to, 0, size);
	if (at < event->size)
		memcpy(to, event->body + at, min_u64(size, event->size - at));
}

/* Removes one sample_id field from the end of the record, if @fields (a sample_type) has @bit. */
static void pop_field(struct event *event, uint64_t fields, uint64_t bit, void *to, size_t size)
{
	if (!(fields & bit) || event->size < sizeof(uint64_t))
		return;
	event->size -= sizeof(uint64_t);
	if (to)
		memcpy(to, event->body + event->size, size);
}

/* Moves the record's sample_id into @note. Returns false if the record is not the host's. */
static bool take_sample_id(const struct recording *recording, struct event *event,
			   struct note *note)
{
	const struct perf_event_attr *attr = recording->attrs;
	uint64_t fields;

	if (!recording->attr_count)
		return false;
	/*
	 * If events differ in sample_type, each record ends with its event's id. Records that perf
	 * synthesizes have id 0.
	 */
	if (attr->sample_type & PERF_SAMPLE_IDENTIFIER && event->size >= sizeof(uint64_t)) {
		const struct event_id *id = map_find(&recording->event_ids,
						     event->body + event->size - sizeof(uint64_t));

		if (id && id->attr == GUEST_ATTR)
			return false;
		attr += id ? id->attr : 0;
	}
	fields = attr->sample_id_all ? attr->sample_type : 0;
	pop_field(event, fields, PERF_SAMPLE_IDENTIFIER, NULL, 0);
	pop_field(event, fields, PERF_SAMPLE_CPU, &note->cpu, sizeof(note->cpu));
	pop_field(event, fields, PERF_SAMPLE_STREAM_ID, NULL, 0);
	pop_field(event, fields, PERF_SAMPLE_ID, NULL, 0);
	pop_field(event, fields, PERF_SAMPLE_TIME, &note->time, sizeof(note->time));
	pop_field(event, fields, PERF_SAMPLE_TID, &note->ids, sizeof(note->ids));
	note->time = perf_tsc_of(recording, note->time);
	note->is_listed = !note->time;
	if (note->cpu >= PTWHO_MAX_CPUS || !note->time)
		note->cpu = PTWHO_NO_CPU;
	return true;
}

static int take_mapping(struct recording *recording, const struct event *event, struct note *note)
{
	bool is_new = event->header.type == PERF_RECORD_MMAP2;
	size_t size = is_new ? sizeof(struct perf_mmap2) : sizeof(struct perf_mmap), length;
	uint16_t misc = event->header.misc;
	int err;

	if (event->size <= size || misc & PERF_RECORD_MISC_MMAP_DATA ||
	    (misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER)
		return 0;
	length = strnlen((const char *)event->body + size, event->size - size);
	note->mapping = calloc(1, sizeof(struct mapping) + length + 1);
	if (!note->mapping)
		return -ENOMEM;
	read_at(event, 0, &note->mapping->body, size);
	read_at(event, size, note->mapping->path, length);
	note->mapping->has_build_id = is_new && misc & PERF_RECORD_MISC_MMAP_BUILD_ID;
	note->ids = note->mapping->body.range.ids;
	note->kind = NOTE_MAP;

	err = perf_add_note(recording, note);
	if (err)
		free(note->mapping);
	return err;
}

static int take_aux(struct recording *recording, const struct event *event, const struct note *note)
{
	uint32_t key = recording->info.per_cpu ? note->cpu : (uint32_t)note->ids.tid;
	struct aux_stream *aux_stream = map_get(&recording->aux_streams, &key);
	struct perf_aux aux;

	if (!aux_stream ||
	    array_reserve(&aux_stream->halts, &aux_stream->halt_room, aux_stream->halt_count + 1))
		return -ENOMEM;
	read_body(event, &aux);
	/* A CPU that is given to one thread has no switch record, though perf asked for them. */
	recording->has_switches |= recording->info.per_cpu && note->ids.tid > 0 &&
				   recording->info.switches == PERF_PT_SWITCHES_CPU_WIDE;
	aux_stream->halts[aux_stream->halt_count++] = (struct halt){
		.running = note->ids,
		.offset = aux.offset + aux.size,
		.time = note->time,
		.start = aux.offset,
		.gap = aux.flags & PERF_AUX_FLAG_TRUNCATED ? PTWHO_GAP_RING_FULL :
		       aux.flags & PERF_AUX_FLAG_PARTIAL   ? PTWHO_GAP_DISABLED :
							     PTWHO_GAP_NONE,
	};
	return 0;
}

static int expect_trace(struct recording *recording, uint32_t cpu, bool starts)
{
	struct aux_stream *aux_stream = map_get(&recording->aux_streams, &cpu);

	if (!aux_stream)
		return -ENOMEM;
	aux_stream->cpu = cpu;
	aux_stream->is_traced = true;
	aux_stream->has_trace_start |= starts;
	return 0;
}

static int take_switch(struct recording *recording, const struct event *event, struct note *note)
{
	/* With --per-thread the trace is not per CPU, so switch records are of no use. */
	if (!recording->info.per_cpu || note->cpu == PTWHO_NO_CPU)
		return 0;
	note->kind = NOTE_IN;
	if (event->header.type == PERF_RECORD_ITRACE_START) {
		read_body(event, &note->ids);
		return expect_trace(recording, note->cpu, true) ?: perf_add_note(recording, note);
	}

	recording->has_switches = true;
	if (event->header.misc & PERF_RECORD_MISC_SWITCH_OUT)
		note->kind = NOTE_OUT;
	note->preempted = event->header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
	note->other = (struct perf_ids){ NO_TASK, NO_TASK };
	if (event->header.type == PERF_RECORD_SWITCH_CPU_WIDE)
		read_body(event, &note->other);
	return perf_add_note(recording, note);
}

static int take_time(struct recording *recording, uint64_t time)
{
	recording->first_time = min_u64(recording->first_time ?: time, time ?: UINT64_MAX);
	recording->last_time = max_u64(recording->last_time, time);
	return time && recording->peeks ? PEEKED : 0;
}

static int take_kernel_event(struct recording *recording, struct event *event)
{
	struct note note = { .cpu = PTWHO_NO_CPU, .ids = { NO_TASK, NO_TASK } };
	uint32_t type = event->header.type;
	struct perf_fork fork;
	int err;

	if (type == PERF_RECORD_SAMPLE) {
		if (!tracepoints_read(recording, event->body, event->size, &note))
			return 0;
		return take_time(recording, note.time) ?: perf_add_note(recording, &note);
	}
	if (!take_sample_id(recording, event, &note))
		return 0;
	err = take_time(recording, note.time);
	if (err)
		return err;

	switch (type) {
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
	case PERF_RECORD_ITRACE_START:
		return take_switch(recording, event, &note);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		read_body(event, &fork);
		note.kind = type == PERF_RECORD_FORK ? NOTE_FORK : NOTE_EXIT;
		note.ids = (struct perf_ids){ fork.pid, fork.tid };
		note.other = (struct perf_ids){ fork.parent_pid, fork.parent_tid };
		return perf_add_note(recording, &note);
	case PERF_RECORD_COMM:
		note.kind = event->header.misc & PERF_RECORD_MISC_COMM_EXEC ? NOTE_EXEC : NOTE_COMM;
		read_body(event, &note.ids);
		read_at(event, sizeof(note.ids), note.comm, sizeof(note.comm));
		for (size_t i = strnlen(note.comm, sizeof(note.comm)); i < sizeof(note.comm); i++)
			note.comm[i] = 0;
		return perf_add_note(recording, &note);
	case PERF_RECORD_LOST:
		note.kind = NOTE_LOST;
		read_at(event, sizeof(uint64_t), &note.loss.count, sizeof(note.loss.count));
		return perf_add_note(recording, &note);
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return take_mapping(recording, event, &note);
	case PERF_RECORD_AUX:
		return take_aux(recording, event, &note);
	default:
		return 0;
	}
}

/*
 * Finds the CPU of each event id. After its entry for each id, the record may have a second array,
 * which gives each id's guest machine.
 */
static int take_id_index(struct recording *recording, const struct event *event)
{
	struct {
		uint64_t id, index, cpu, tid;
	} entry;
	struct {
		uint64_t machine_pid, vcpu;
	} guest;
	uint64_t count;

	read_body(event, &count);
	if (count > event->size / sizeof(entry))
		return 0;
	for (size_t i = 0; i < count; i++) {
		struct event_id *id;

		read_at(event, sizeof(count) + i * sizeof(entry), &entry, sizeof(entry));
		read_at(event, sizeof(count) + count * sizeof(entry) + i * sizeof(guest), &guest,
			sizeof(guest));
		id = map_get(&recording->event_ids, &entry.id);
		if (!id)
			return -ENOMEM;
		id->cpu = entry.cpu;
		id->is_wide = entry.cpu < PTWHO_MAX_CPUS && (int32_t)entry.tid == NO_TASK;
		if (guest.machine_pid)
			id->attr = GUEST_ATTR;
	}
	return 0;
}

static int take_event(struct recording *recording, struct event *event)
{
	uint64_t feature;
	uint32_t size;

	switch (event->header.type) {
	case PERF_USER_ATTR:
		read_at(event, offsetof(struct perf_event_attr, size), &size, sizeof(size));
		if (size > event->size)
			return DAMAGED;
		return perf_take_attr(recording, event->body, size, event->body + size,
				      event->size - size);
	case PERF_USER_FEATURE:
		read_body(event, &feature);
		if (event->size >= sizeof(feature))
			perf_take_feature(recording, feature, event->body + sizeof(feature),
					  event->size - sizeof(feature));
		return 0;
	case PERF_USER_AUXTRACE_INFO:
		read_body(event, &recording->info);
		recording->info.time_shift %= 64;
		return 0;
	case PERF_USER_ID_INDEX:
		return take_id_index(recording, event);
	default:
		return event->header.type < PERF_USER_FIRST ? take_kernel_event(recording, event) :
							      0;
	}
}

/* Returns 1, 0 if the record is not all there, or DAMAGED. */
static int next_event(const uint8_t *bytes, size_t size, struct event *event)
{
	if (size < sizeof(event->header))
		return 0;
	memcpy(&event->header, bytes, sizeof(event->header));
	if (event->header.size < sizeof(event->header))
		return DAMAGED;
	event->body = bytes + sizeof(event->header);
	event->size = event->header.size - sizeof(event->header);
	return event->header.size <= size;
}

static int take_unpacked(struct recording *recording, ZSTD_outBuffer *out)
{
	uint8_t *bytes = out->dst;
	struct event event;
	size_t at = 0;
	int result;

	while ((result = next_event(bytes + at, out->pos - at, &event)) > 0) {
		at += event.header.size;
		result = take_event(recording, &event);
		if (result)
			break;
	}
	out->pos -= at;
	memmove(bytes, bytes + at, out->pos);
	return result;
}

static int unpack(struct recording *recording, struct unpacker *unpacker, const struct event *event)
{
	ZSTD_inBuffer in = { event->body, event->size };
	ZSTD_outBuffer *out = &unpacker->out;
	bool filled = false;
	uint64_t size;
	int err = 0;

	if (event->header.type == PERF_USER_COMPRESSED2) {
		read_body(event, &size);
		if (event->size < sizeof(size) || size > event->size - sizeof(size))
			return DAMAGED;
		in = (ZSTD_inBuffer){ event->body + sizeof(size), size };
	}
	if (!unpacker->stream) {
		unpacker->stream = ZSTD_createDStream();
		*out = (ZSTD_outBuffer){ malloc(UNPACKED_BYTES), UNPACKED_BYTES };
		if (!unpacker->stream || !out->dst)
			return -ENOMEM;
	}
	while (!err && (in.pos < in.size || filled)) {
		if (ZSTD_isError(ZSTD_decompressStream(unpacker->stream, out, &in)))
			return DAMAGED;
		filled = out->pos == out->size;
		err = take_unpacked(recording, out);
	}
	return err;
}

/*
 * Notes where an AUXTRACE record's trace lies. If the @left bytes that remain in the file are too
 * few, keeps those.
 */
static int take_trace(struct recording *recording, const struct event *event, size_t left,
		      uint64_t *ret_size)
{
	struct perf_auxtrace trace;
	struct aux_stream *aux_stream;
	uint32_t key, cpu;

	read_body(event, &trace);
	if (recording->peeks)
		return take_time(recording, trace.reference) ?: DAMAGED;
	*ret_size = trace.size;
	key = recording->info.per_cpu ? trace.cpu : trace.tid;
	cpu = recording->info.per_cpu ? key : trace.index;
	if (cpu >= PTWHO_MAX_CPUS)
		return DAMAGED;

	aux_stream = map_get(&recording->aux_streams, &key);
	if (!aux_stream || array_reserve(&aux_stream->chunks, &aux_stream->chunk_room,
					 aux_stream->chunk_count + 1))
		return -ENOMEM;
	aux_stream->chunks[aux_stream->chunk_count++] = (struct chunk){
		.bytes = event->body + event->size,
		.size = min_u64(trace.size, left),
		.offset = trace.offset,
		.reference = trace.reference,
		.file = recording->file - recording->files,
	};
	aux_stream->cpu = cpu;
	aux_stream->tid = trace.tid;
	aux_stream->reference = trace.reference;
	recording->follows_tasks |= trace.tid != NO_TASK;
	return 0;
}

/* In the pipe form, the tracepoints' formats follow a record that gives their size. Returns it. */
static uint32_t take_formats(struct recording *recording, const struct event *event, size_t left)
{
	uint32_t size;

	read_body(event, &size);
	tracepoints_take_formats(recording, event->body + event->size, min_u64(size, left));
	return size;
}

static int take_events(struct recording *recording, const uint8_t *bytes, size_t size)
{
	struct unpacker unpacker = {};
	int err = 0;

	for (size_t at = 0; !err && at < size;) {
		uint64_t trailer = 0;
		struct event event;

		if (next_event(bytes + at, size - at, &event) <= 0) {
			err = DAMAGED;
			break;
		}
		at += event.header.size;
		if (event.header.type == PERF_USER_AUXTRACE)
			err = take_trace(recording, &event, size - at, &trailer);
		else if (event.header.type == PERF_USER_TRACING_DATA)
			trailer = take_formats(recording, &event, size - at);
		else if (event.header.type == PERF_USER_COMPRESSED ||
			 event.header.type == PERF_USER_COMPRESSED2)
			err = unpack(recording, &unpacker, &event);
		else
			err = take_event(recording, &event);
		if (!err && trailer > size - at)
			err = DAMAGED;
		at += trailer;
	}
	ZSTD_freeDStream(unpacker.stream);
	free(unpacker.out.dst);
	return err;
}

/* A CPU's trace may all be in other files, and then only the list of events tells of it. */
static int find_traced_cpus(struct recording *recording)
{
	const struct event_id *id;
	int err = 0;

	map_for_each(&recording->event_ids, id) {
		if (!err && recording->info.per_cpu && id->is_wide &&
		    id->attr < recording->attr_count &&
		    recording->attrs[id->attr].type == recording->info.pmu_type)
			err = expect_trace(recording, id->cpu, false);
	}
	return err;
}

int perf_parse(struct recording *recording, const struct perf_file *file)
{
	struct perf_section data;
	int err;

	recording->file = file;
	recording->file_is_cut = false;
	err = perf_parse_header(recording, &data);
	if (!err)
		err = take_events(recording, file->bytes + data.offset, data.size);
	if (err && err != DAMAGED && err != PEEKED)
		return err;
	recording->file_is_cut |= err == DAMAGED;
	recording->state->cut |= recording->file_is_cut;
	if (recording->file_is_cut && !recording->info.type)
		return perf_refuse(
			recording,
			"it is cut or damaged before any trace; copy or record it again");
	return find_traced_cpus(recording);
}
