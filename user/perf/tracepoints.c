// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>

#include "perf/tracepoints.h"
#include "util/util.h"

/* The fields that we want are all 32 bits wide. Their offsets differ between kernels. */
static const struct {
	const char *name;
	const char *fields[TRACEPOINT_FIELDS];
	enum note_kind kind;
} wanted[TRACEPOINTS] = {
	[TRACEPOINT_ENTRY] = { "kvm_entry", {}, NOTE_VM_ENTRY },
	[TRACEPOINT_EXIT] = { "kvm_exit", { "exit_reason" }, NOTE_VM_EXIT },
	[TRACEPOINT_WAKEUP] = { "sched_wakeup", { "target_cpu", "pid" }, NOTE_WAKE },
	[TRACEPOINT_WAKING] = { "sched_waking", { "target_cpu", "pid" }, NOTE_WAKING },
	[TRACEPOINT_MIGRATE] = { "sched_migrate_task", { "dest_cpu", "pid" }, NOTE_MIGRATE },
};

/* A sample's fields up to its call chain, in their order. Each takes 8 bytes. */
static const uint64_t fixed_fields[] = {
	PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IP,	  PERF_SAMPLE_TID,
	PERF_SAMPLE_TIME,	PERF_SAMPLE_ADDR, PERF_SAMPLE_ID,
	PERF_SAMPLE_STREAM_ID,	PERF_SAMPLE_CPU,  PERF_SAMPLE_PERIOD,
};

/* perf asks for all of these whenever it records a tracepoint beside intel_pt. */
#define NEEDED_FIELDS                                                                    \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | \
	 PERF_SAMPLE_RAW)

/* Enough of a format's text to hold the fields that we want. */
#define FORMAT_BYTES 2048

/* Gives the number after @before in @text, or 0. No event has the id 0, nor our fields that offset.
 */
static uint32_t number_after(const char *text, const char *before)
{
	const char *at = strstr(text, before);

	return at ? strtoul(at + strlen(before), NULL, 10) : 0;
}

/* The data has a copy of each event's "format" file from tracefs, which begins with its name. */
static struct tracepoint find_format(const uint8_t *bytes, size_t size, size_t index)
{
	struct tracepoint format = {};
	char key[64], text[FORMAT_BYTES] = "";
	const uint8_t *start;

	snprintf(key, sizeof(key), "name: %s\nID: ", wanted[index].name);
	start = memmem(bytes, size, key, strlen(key));
	if (!start)
		return format;
	memcpy(text, start, min_u64(sizeof(text) - 1, bytes + size - start));
	format.id = number_after(text, key);
	for (size_t i = 0; i < TRACEPOINT_FIELDS && wanted[index].fields[i]; i++) {
		snprintf(key, sizeof(key), " %s;\toffset:", wanted[index].fields[i]);
		format.offsets[i] = number_after(text, key);
		if (!format.offsets[i])
			format.id = 0;
	}
	return format;
}

void tracepoints_take_formats(struct recording *recording, const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < TRACEPOINTS; i++)
		recording->tracepoints[i] = find_format(bytes, size, i);
}

/* Returns TRACEPOINTS for any other event, and for one that samples only some of its hits. */
static size_t tracepoint_of(const struct recording *recording, const struct event_id *id)
{
	const struct perf_event_attr *attr;
	size_t index = 0;

	if (!id || id->attr >= recording->attr_count)
		return TRACEPOINTS;
	attr = &recording->attrs[id->attr];
	if (attr->type != PERF_TYPE_TRACEPOINT || !attr->config || attr->freq ||
	    attr->sample_period != 1 || attr->exclude_kernel ||
	    (attr->sample_type & (NEEDED_FIELDS | PERF_SAMPLE_READ)) != NEEDED_FIELDS)
		return TRACEPOINTS;
	while (index < TRACEPOINTS && recording->tracepoints[index].id != attr->config)
		index++;
	return index;
}

struct sample {
	const uint8_t *body;
	size_t size;
	bool is_short;
};

static void read_field(struct sample *sample, uint64_t at, void *to, size_t size)
{
	if (at > sample->size || size > sample->size - at)
		sample->is_short = true;
	else
		memcpy(to, sample->body + at, size);
}

/* Puts the sample's thread, time and CPU into @note. Returns the offset of the tracepoint's data.
 */
static uint64_t read_head(struct sample *sample, uint64_t fields, struct note *note)
{
	uint64_t at = 0, frames = 0;

	for (size_t i = 0; i < ARRAY_SIZE(fixed_fields); i++) {
		if (fixed_fields[i] == PERF_SAMPLE_TID)
			read_field(sample, at, &note->ids, sizeof(note->ids));
		else if (fixed_fields[i] == PERF_SAMPLE_TIME)
			read_field(sample, at, &note->time, sizeof(note->time));
		else if (fixed_fields[i] == PERF_SAMPLE_CPU)
			read_field(sample, at, &note->cpu, sizeof(note->cpu));
		at += fields & fixed_fields[i] ? sizeof(uint64_t) : 0;
	}
	if (fields & PERF_SAMPLE_CALLCHAIN) {
		read_field(sample, at, &frames, sizeof(frames));
		at += (1 + min_u64(frames, sample->size)) * sizeof(uint64_t);
	}
	/* The data comes after its size. */
	return at + sizeof(uint32_t);
}

bool tracepoints_read(const struct recording *recording, const uint8_t *body, size_t size,
		      struct note *note)
{
	const struct event_id *id =
		size >= sizeof(uint64_t) ? map_find(&recording->event_ids, body) : NULL;
	size_t index = tracepoint_of(recording, id);
	struct sample sample = { body, size };
	uint32_t values[TRACEPOINT_FIELDS] = {};
	uint64_t data;

	if (!id || index == TRACEPOINTS || !recording->info.per_cpu)
		return false;
	data = read_head(&sample, recording->attrs[id->attr].sample_type, note);
	for (size_t i = 0; i < TRACEPOINT_FIELDS && wanted[index].fields[i]; i++)
		read_field(&sample, data + recording->tracepoints[index].offsets[i], &values[i],
			   sizeof(values[i]));

	note->kind = wanted[index].kind;
	note->time = perf_tsc_of(recording, note->time);
	if (note->kind == NOTE_VM_EXIT) {
		note->exit_reason = values[0];
	} else if (note->kind != NOTE_VM_ENTRY) {
		note->queue = values[0];
		note->ids = (struct perf_ids){ NO_TASK, (int32_t)values[1] };
	}
	return !sample.is_short && note->time && note->cpu < PTWHO_MAX_CPUS;
}

/* What a thread is doing, as far as its switches and wakes tell. */
struct waiter {
	struct note *queued; /* the note that put it into a run queue, if it is in one */
	uint32_t queue;
	bool runs;
	bool was_woken;		/* while it ran */
	struct note *woken_out; /* the switch that ended that run, unless a wake has followed */
};

static void leave(struct waiter *waiter, struct note *note)
{
	*waiter = (struct waiter){
		.queued = note->preempted ? note : NULL,
		.queue = note->cpu,
		.woken_out = waiter->was_woken && !note->preempted ? note : NULL,
	};
}

static void arrive(struct waiter *waiter, uint32_t cpu)
{
	/* sched_waking may fire just before the thread leaves its CPU. Then it never slept. */
	if (waiter->woken_out) {
		waiter->woken_out->preempted = true;
		waiter->queued = waiter->woken_out;
	}
	if (waiter->queued && waiter->queue != cpu)
		waiter->queued->moves_unseen = true;
	*waiter = (struct waiter){ .runs = true, .was_woken = waiter->runs && waiter->was_woken };
}

static void enqueue(struct waiter *waiter, struct note *note)
{
	if (waiter->runs) {
		waiter->was_woken |= note->kind == NOTE_WAKE;
	} else if (note->kind == NOTE_MIGRATE) {
		waiter->queue = note->queue;
	} else if (!waiter->queued) {
		waiter->queued = note;
		waiter->queue = note->queue;
		waiter->woken_out = NULL;
	}
}

/* Makes up for tracepoints that were left out, where what a thread does next shows their news. */
static int follow_waits(struct recording *recording, bool has_wakeups)
{
	struct map waiters = MAP_OF(int32_t, struct waiter);
	int err = 0;

	for (size_t i = 0; i < recording->note_count && !err; i++) {
		struct note *note = &recording->notes[i];
		struct waiter *waiter = map_get(&waiters, &note->ids.tid);

		if (note->kind == NOTE_WAKING && !has_wakeups)
			note->kind = NOTE_WAKE;
		if (!waiter)
			err = -ENOMEM;
		else if (note->kind == NOTE_OUT && note->ids.tid > 0)
			leave(waiter, note);
		else if (note->kind == NOTE_IN)
			arrive(waiter, note->cpu);
		else if (note->kind == NOTE_WAKE || note->kind == NOTE_MIGRATE)
			enqueue(waiter, note);
	}
	map_clear(&waiters);
	return err;
}

int tracepoints_finish(struct recording *recording)
{
	uint32_t cpus[TRACEPOINTS + 1] = {};
	uint32_t all = max_u64(recording->online_cpus, 1);
	const struct event_id *id;
	bool has_wakeups;

	map_for_each(&recording->event_ids, id)
		cpus[tracepoint_of(recording, id)] += id->is_wide;
	recording->state->has_exits = cpus[TRACEPOINT_EXIT];

	/* Any CPU may wake a vCPU, so with some left out, steal would pass for sleep. */
	has_wakeups = cpus[TRACEPOINT_WAKEUP] >= all;
	if (cpus[TRACEPOINT_ENTRY] < all || cpus[TRACEPOINT_EXIT] < all ||
	    (!has_wakeups && cpus[TRACEPOINT_WAKING] < all) || !recording->has_switches ||
	    recording->follows_tasks)
		return 0;
	recording->host.flags |= PTWHO_HOST_EXITS;
	return follow_waits(recording, has_wakeups);
}
