// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "attrib/cpu_context.h"
#include "clock/guest_tsc.h"
#include "clock/stream.h"
#include "util/heap.h"
#include "util/pipeline.h"
#include "util/util.h"

/* When one CPU starts, others may have too. Their first records are awaited for this long. */
#define START_GRACE_NS (250 * NSEC_PER_MSEC)

/* Guests' names are awaited for no longer than this, whatever the source says. */
#define MAX_GUEST_LAG_NS (5 * NSEC_PER_SEC)

/* Past this much held back for a CPU that lags, we go on, and its host time becomes unknown. */
#define MAX_HELD_BYTES (512u << 20)

/* Long trace records are taken in slices, so that their steps are still in the cache. */
#define SLICE_BYTES  (16u << 10)
#define SLICE_TOKENS 512

/* Types of our own for the two ends of a loss of sideband. No record has them. */
#define SIDEBAND_GAP_BEGINS 0x10000
#define SIDEBAND_GAP_ENDS   0x10001

struct cpu {
	struct stream stream;
	struct cpu_context cpu_context;
	bool queued;	/* it is in .cpus_with_steps */
	bool watched;	/* it is in .active_cpus */
	uint64_t began; /* the time of its first clock record, or 0 */
	size_t counted; /* its steps that are part of .held_bytes */
	struct cpu *next;
};

/* Each CPU's sideband comes in order. The heap has only the first of each such run. */
struct held_record {
	struct held_record *next; /* in its run */
	uint64_t time, rank;
	uint32_t type;
	struct ptwho_record record;
	uint64_t payload[];
};

struct analysis {
	struct record_sink sink;
	struct read_ahead ahead;
	struct machine machine;
	struct map guest_tscs; /* the latest news, for the clocks, which run ahead of .now */
	struct selection *selection;
	struct analysis_alarm *alarm;
	struct cpu *cpus[PTWHO_MAX_CPUS];
	struct cpu *first_cpu;

	struct heap sideband;
	struct heap cpus_with_steps;   /* by the time of the first */
	struct heap active_cpus;       /* by the time reached, or an earlier one */
	struct held_record *last_held; /* or NULL once it is taken */
	uint64_t records;
	uint64_t held_bytes;
	uint64_t newest;      /* the latest time in any stream or sideband */
	uint64_t grace_until; /* while .newest is before this, nothing is taken */
	uint64_t watermark;   /* later names of guests may still come; 0 if none will */
	uint64_t now;
};

static struct cpu *get_cpu(struct analysis *analysis, uint32_t number)
{
	struct cpu *cpu = analysis->cpus[number], **link = &analysis->first_cpu;

	if (cpu)
		return cpu;
	cpu = calloc(1, sizeof(*cpu));
	if (!cpu)
		return NULL;
	stream_init(&cpu->stream, &analysis->machine.host, &analysis->guest_tscs);
	cpu_context_init(&cpu->cpu_context, &analysis->machine, number);

	while (*link && (*link)->cpu_context.open.cpu < number)
		link = &(*link)->next;
	cpu->next = *link;
	*link = cpu;
	return analysis->cpus[number] = cpu;
}

static int cut_all(struct analysis *analysis, uint64_t time)
{
	int err = 0;

	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next)
		err = cpu_context_cut(&cpu->cpu_context, min_u64(time, cpu->stream.reached));
	return err;
}

static int take_sideband_gap(struct analysis *analysis, uint64_t time, bool begins)
{
	int err = cut_all(analysis, time);

	analysis->machine.sideband_gap += begins ? 1 : -1;
	owners_forget_spaces(&analysis->machine.owners);
	for (struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next)
		cpu_context_forget_thread(&cpu->cpu_context);
	for (struct listener *to = analysis->machine.listeners; to && !err; to = to->next)
		err = to->sideband_gap ? to->sideband_gap(to, time, begins) : 0;
	return err;
}

static int take_record(struct analysis *analysis, const struct ptwho_record *record,
		       const void *payload)
{
	struct machine *machine = &analysis->machine;
	int err = owners_put(&machine->owners, record, payload);

	if (!err && record->cpu < PTWHO_MAX_CPUS) {
		struct cpu *cpu = get_cpu(analysis, record->cpu);

		err = cpu ? cpu_context_take_record(&cpu->cpu_context, record, payload) : -ENOMEM;
	}
	for (struct listener *to = machine->listeners; to && !err; to = to->next)
		err = to->record ? to->record(to, record, payload) : 0;
	return err;
}

static size_t held_size(const struct ptwho_record *record)
{
	return sizeof(struct held_record) + record->size;
}

static int take_next_record(struct analysis *analysis)
{
	uint64_t time = heap_time(&analysis->sideband);
	struct held_record *held = heap_pop(&analysis->sideband);
	struct held_record *next = held->next;
	int err = next ? heap_push(&analysis->sideband, next->time, next->rank, next) : 0;

	if (held == analysis->last_held)
		analysis->last_held = NULL;
	analysis->held_bytes -= held_size(&held->record);
	analysis->now = max_u64(analysis->now, time);
	if (!err && held->type >= SIDEBAND_GAP_BEGINS)
		err = take_sideband_gap(analysis, time, held->type == SIDEBAND_GAP_BEGINS);
	if (!err && held->type != SIDEBAND_GAP_BEGINS)
		err = take_record(analysis, &held->record, held->payload);
	free(held);
	return err;
}

/* Brings the heaps and the count of held bytes up to date with the CPU's stream. */
static int review_cpu(struct analysis *analysis, struct cpu *cpu)
{
	const struct step_queue *queue = &cpu->stream.queue;
	size_t waiting = queue->ready - queue->head;
	int err = 0;

	analysis->held_bytes += (waiting - cpu->counted) * sizeof(struct step);
	cpu->counted = waiting;
	if (waiting && !cpu->queued) {
		err = heap_push(&analysis->cpus_with_steps, queue->steps[queue->head].time,
				cpu->cpu_context.open.cpu, cpu);
		cpu->queued = !err;
	}
	if (!err && cpu->stream.active && !cpu->watched) {
		err = heap_push(&analysis->active_cpus, cpu->stream.reached, 0, cpu);
		cpu->watched = !err;
	}
	return err;
}

/*
 * Takes the first CPU's steps until another CPU's turn, and at most up to @limit. At equal times,
 * sideband comes first and then CPUs by number, however the input was cut into records.
 */
static int take_next_steps(struct analysis *analysis, uint64_t limit)
{
	struct heap *others = &analysis->cpus_with_steps;
	struct cpu *cpu = heap_pop(others);
	struct step_queue *queue = &cpu->stream.queue;
	size_t first = queue->head, end = queue->ready;

	if (others->count)
		limit = min_u64(limit, heap_time(others) - (others->entries[0].rank <
							    cpu->cpu_context.open.cpu));
	if (queue->steps[end - 1].time > limit) {
		for (end = first + 1; queue->steps[end].time <= limit;)
			end++;
	}
	if (queue->steps[first].time < analysis->now)
		cpu->cpu_context.late_until = max_u64(cpu->cpu_context.late_until, analysis->now);

	queue->head = end;
	cpu->queued = false;
	return cpu_context_take_steps(&cpu->cpu_context, queue->steps + first, end - first) ?:
		       review_cpu(analysis, cpu);
}

/* Takes everything up to and including @limit. */
static int take_through(struct analysis *analysis, uint64_t limit)
{
	const struct heap *sideband = &analysis->sideband, *cpus = &analysis->cpus_with_steps;
	int err = 0;

	while (!err) {
		if (sideband->count && heap_time(sideband) <= min_u64(heap_time(cpus), limit))
			err = take_next_record(analysis);
		else if (cpus->count && heap_time(cpus) <= limit)
			err = take_next_steps(
				analysis, min_u64(limit, heap_time(sideband) - !!sideband->count));
		else
			break;
	}
	analysis->now = max_u64(analysis->now, min_u64(limit, analysis->newest));
	return err;
}

/* The same, with a stop at each alarm on the way. */
static int take_until(struct analysis *analysis, uint64_t limit)
{
	struct analysis_alarm *alarm = analysis->alarm;
	int err = 0;

	while (!err && alarm && alarm->time <= limit && alarm->time < analysis->newest)
		err = take_through(analysis, alarm->time) ?:
			      alarm->ring(alarm, min_u64(heap_time(&analysis->sideband),
							 heap_time(&analysis->cpus_with_steps)));
	return err ?: take_through(analysis, limit);
}

/* The time that every traced CPU has reached, or UINT64_MAX if none is traced. */
static uint64_t common_time(struct analysis *analysis)
{
	struct heap *active = &analysis->active_cpus;

	while (active->count) {
		struct cpu *cpu = active->entries[0].item;

		if (cpu->stream.active && cpu->stream.reached == heap_time(active))
			break;
		heap_pop(active);
		cpu->watched =
			cpu->stream.active && !heap_push(active, cpu->stream.reached, 0, cpu);
	}
	return heap_time(active);
}

static int take_what_is_due(struct analysis *analysis, uint64_t reached)
{
	uint64_t common = min_u64(common_time(analysis), reached);

	if (analysis->held_bytes > MAX_HELD_BYTES)
		return take_until(analysis, analysis->newest);
	if (common < analysis->grace_until || !common)
		return 0;
	if (analysis->watermark && analysis->watermark < common)
		common = max_u64(analysis->watermark, common - min_u64(common, MAX_GUEST_LAG_NS));
	/* Steps at that very time may still come. Without sideband, one CPU need wait for none. */
	return take_until(analysis, common - (analysis->records || analysis->first_cpu->next));
}

/* A recording begins with its first step. */
static int resolve_selection(struct analysis *analysis)
{
	struct selection *selection = analysis->selection;

	if (!selection || selection->resolved || !analysis->cpus_with_steps.count)
		return 0;
	return selection_resolve(selection, &analysis->machine.host,
				 heap_time(&analysis->cpus_with_steps), 0);
}

static bool has_enough(const struct analysis *analysis)
{
	const struct selection *selection = analysis->selection;

	return selection && selection->resolved && analysis->now > selection->end;
}

/* Takes whatever the CPU's latest steps have made due. */
static int follow_stream(struct analysis *analysis, struct cpu *cpu)
{
	int err = review_cpu(analysis, cpu) ?: resolve_selection(analysis);

	analysis->newest = max_u64(analysis->newest, cpu->stream.reached);
	err = err ?: take_what_is_due(analysis, cpu->stream.reached);
	return !err && has_enough(analysis) ? SINK_HAS_ENOUGH : err;
}

static int put_slice(struct analysis *analysis, struct cpu *cpu, const struct ptwho_record *record,
		     const void *payload)
{
	struct stream *stream = &cpu->stream;
	bool was_active = stream->active;
	int err = stream_put(stream, record, payload);

	if (err || record->type == PTWHO_RECORD_CPU)
		return err;
	cpu->began = cpu->began ?: stream->reached;
	if (!was_active && stream->active && analysis->machine.host.flags & PTWHO_HOST_HAS_CLOCK)
		analysis->grace_until = max_u64(stream->reached, record->time) + START_GRACE_NS;
	return follow_stream(analysis, cpu);
}

static int put_bytes(struct analysis *analysis, struct cpu *cpu, const struct ptwho_record *record,
		     const uint8_t *bytes, size_t from, size_t to)
{
	struct ptwho_record slice = *record;
	int err = 0;

	for (; !err && from < to; from += slice.size) {
		slice.offset = record->offset + from;
		slice.size = min_u64(to - from, SLICE_BYTES);
		err = put_slice(analysis, cpu, &slice, bytes + from);
	}
	return err;
}

static int put_trace(struct analysis *analysis, struct cpu *cpu, const struct ptwho_record *record,
		     const uint8_t *bytes)
{
	const struct prescan *prescan = analysis->ahead.prescan;
	int err;

	if (!prescan || prescan->bytes != bytes || prescan->offset != record->offset ||
	    !stream_can_join(&cpu->stream, prescan))
		return put_bytes(analysis, cpu, record, bytes, 0, record->size);

	err = put_bytes(analysis, cpu, record, bytes, 0, prescan->from) ?:
		      stream_join(&cpu->stream, prescan);
	for (size_t done = 1; !err && done < prescan->count; done += SLICE_TOKENS)
		err = stream_put_tokens(&cpu->stream, prescan->tokens + done, min_u64(prescan->count - done, SLICE_TOKENS)) ?:
			      follow_stream(analysis, cpu);
	return err ?: put_bytes(analysis, cpu, record, bytes, prescan->to, record->size);
}

static int put_stream_record(struct analysis *analysis, const struct ptwho_record *record,
			     const void *payload)
{
	struct ptwho_cpu setup;
	struct cpu *cpu;

	if (record->cpu >= PTWHO_MAX_CPUS)
		return 0;
	cpu = get_cpu(analysis, record->cpu);
	if (!cpu)
		return -ENOMEM;
	if (record->type == PTWHO_RECORD_TRACE)
		return put_trace(analysis, cpu, record, payload);

	if (record->type == PTWHO_RECORD_CPU) {
		record_read(&setup, sizeof(setup), record, payload);
		cpu_context_configure(&cpu->cpu_context, &setup);
	}
	return put_slice(analysis, cpu, record, payload);
}

static int hold(struct analysis *analysis, uint32_t type, uint64_t time,
		const struct ptwho_record *record, const void *payload)
{
	struct held_record *held = malloc(held_size(record)), *last = analysis->last_held;

	if (!held)
		return -ENOMEM;
	*held = (struct held_record){ NULL, time, analysis->records++, type, *record };
	if (last && last->time <= time) {
		last->next = held;
	} else if (heap_push(&analysis->sideband, time, held->rank, held)) {
		free(held);
		return -ENOMEM;
	}
	analysis->last_held = held;
	record_read(held->payload, record->size, record, payload);
	analysis->held_bytes += held_size(record);
	analysis->newest = max_u64(analysis->newest, time);
	return analysis->held_bytes > MAX_HELD_BYTES ? take_until(analysis, analysis->newest) : 0;
}

static int note_guest_tsc(struct analysis *analysis, const struct ptwho_record *record,
			  const void *payload)
{
	struct guest_tsc *guest;
	struct ptwho_vcpu vcpu;

	record_read(&vcpu, sizeof(vcpu), record, payload);
	guest = map_get(&analysis->guest_tscs, &vcpu.vmcs);
	if (!guest)
		return -ENOMEM;
	if (record->type == PTWHO_RECORD_VCPU_END || !vcpu.tsc_ratio)
		map_remove(&analysis->guest_tscs, guest);
	else
		*guest = (struct guest_tsc){ vcpu.tsc_offset, vcpu.tsc_ratio };
	return 0;
}

/* A recording that does not go on from the last one may find every root and VMCS in new hands. */
static int put_host(struct analysis *analysis, const struct ptwho_record *record,
		    const void *payload)
{
	struct machine *machine = &analysis->machine;
	int err = 0;

	if (analysis->first_cpu && record->time > analysis->newest) {
		err = analysis_finish(analysis);
		for (struct listener *to = machine->listeners; to && !err; to = to->next)
			err = to->end ? to->end(to) : 0;
		owners_forget(&machine->owners);
		for (struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next)
			cpu_context_forget_thread(&cpu->cpu_context);
	}
	record_read(&machine->host, sizeof(machine->host), record, payload);
	return err;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct analysis *analysis = container_of(sink, struct analysis, sink);
	struct ptwho_sideband_lost lost;

	switch (record->type) {
	case PTWHO_RECORD_HOST:
		return put_host(analysis, record, payload);
	case PTWHO_RECORD_END:
	case PTWHO_RECORD_CODE:
		return 0;
	case PTWHO_RECORD_GUEST_HORIZON:
		analysis->watermark = record->time;
		return 0;
	case PTWHO_RECORD_CPU:
	case PTWHO_RECORD_TRACE:
	case PTWHO_RECORD_CLOCK:
	case PTWHO_RECORD_GAP:
		return put_stream_record(analysis, record, payload);
	case PTWHO_RECORD_SIDEBAND_LOST:
		record_read(&lost, sizeof(lost), record, payload);
		return hold(analysis, SIDEBAND_GAP_BEGINS, min_u64(lost.since, record->time), record, payload) ?:
			       hold(analysis, SIDEBAND_GAP_ENDS, record->time, record, payload);
	case PTWHO_RECORD_VCPU:
	case PTWHO_RECORD_VCPU_END:
		return note_guest_tsc(analysis, record, payload) ?:
			       hold(analysis, record->type, record->time, record, payload);
	default:
		return hold(analysis, record->type, record->time, record, payload);
	}
}

int analysis_finish(struct analysis *analysis)
{
	int err = 0;

	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next) {
		err = stream_finish(&cpu->stream) ?: review_cpu(analysis, cpu);
		analysis->newest = max_u64(analysis->newest, cpu->stream.reached);
	}
	return err ?: resolve_selection(analysis) ?: take_until(analysis, UINT64_MAX);
}

int analysis_cut(struct analysis *analysis)
{
	return cut_all(analysis, analysis->now);
}

void analysis_set_alarm(struct analysis *analysis, struct analysis_alarm *alarm)
{
	analysis->alarm = alarm;
}

uint64_t analysis_now(const struct analysis *analysis)
{
	return analysis->now;
}

const struct ptwho_host *analysis_host(const struct analysis *analysis)
{
	return &analysis->machine.host;
}

bool analysis_met_skz84(const struct analysis *analysis)
{
	for (const struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next) {
		if (cpu->stream.clock.corrupt_tmas && !cpu->stream.signature)
			return true;
	}
	return false;
}

const struct identity *analysis_running(struct analysis *analysis, uint32_t cpu)
{
	static const struct identity nobody = NOBODY;

	if (cpu >= PTWHO_MAX_CPUS || !analysis->cpus[cpu])
		return &nobody;
	return cpu_context_identity(&analysis->cpus[cpu]->cpu_context);
}

const struct owners *analysis_owners(const struct analysis *analysis)
{
	return &analysis->machine.owners;
}

bool analysis_clip(const struct analysis *analysis, uint32_t number, uint64_t *start, uint64_t *end)
{
	const struct cpu *cpu = number < PTWHO_MAX_CPUS ? analysis->cpus[number] : NULL;

	if (!cpu || !cpu->began)
		return false;
	*start = max_u64(*start, cpu->began);
	*end = min_u64(*end, cpu->stream.reached);
	return *start <= *end;
}

void analysis_identify(const struct analysis *analysis, const struct ptwho_thread *thread,
		       struct identity *who)
{
	*who = NOBODY;
	identify_host(&analysis->machine.owners, thread, thread->space.root, who);
}

void analysis_listen(struct analysis *analysis, struct listener *listener)
{
	struct listener **link = &analysis->machine.listeners;

	while (*link)
		link = &(*link)->next;
	listener->next = NULL;
	*link = listener;
	analysis->machine.single_spans |= listener->span && !listener->run;
	analysis->machine.step_listeners |= listener->step != NULL;
}

void analysis_select(struct analysis *analysis, struct selection *selection)
{
	analysis->selection = selection;
}

void analysis_use_threads(struct analysis *analysis, unsigned int threads)
{
	analysis->ahead.threads = threads ?: available_cores();
	analysis->sink.ahead = &analysis->ahead;
}

struct record_sink *analysis_sink(struct analysis *analysis)
{
	return &analysis->sink;
}

int analysis_new(struct analysis **ret)
{
	struct analysis *analysis = calloc(1, sizeof(*analysis));

	if (!analysis)
		return -ENOMEM;
	analysis->sink.put = put;
	analysis->guest_tscs = MAP_OF(uint64_t, struct guest_tsc);
	owners_init(&analysis->machine.owners);
	*ret = analysis;
	return 0;
}

void analysis_free(struct analysis *analysis)
{
	if (!analysis)
		return;
	for (struct cpu *cpu = analysis->first_cpu, *next; cpu; cpu = next) {
		next = cpu->next;
		stream_done(&cpu->stream);
		free(cpu);
	}
	for (size_t i = 0; i < analysis->sideband.count; i++) {
		for (struct held_record *held = analysis->sideband.entries[i].item, *next; held;
		     held = next) {
			next = held->next;
			free(held);
		}
	}
	heap_done(&analysis->sideband);
	heap_done(&analysis->cpus_with_steps);
	heap_done(&analysis->active_cpus);
	map_clear(&analysis->guest_tscs);
	owners_done(&analysis->machine.owners);
	free(analysis);
}
