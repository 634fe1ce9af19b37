// SPDX-License-Identifier: MIT
/* Takes records in, and decides up to which time the analysis has all that it needs. */
#include "attrib/stall.h"
#include "attrib/state.h"
#include "attrib/vm_exits.h"
#include "clock/guest_tsc.h"
#include "record/host_time.h"
#include "util/array.h"

/* Past this much held back for a CPU that lags, we go on, and its time becomes unknown. */
#define MAX_HELD_BYTES (512u << 20)

/* A silent agent is awaited for this long, or until this much is held. */
#define MAX_AGENT_WAIT_NS    (5 * NSEC_PER_SEC)
#define MAX_AGENT_WAIT_BYTES (MAX_HELD_BYTES / 2)

/* A recording with agents sends its first watermark within this time. */
#define FIRST_WATERMARK_NS NSEC_PER_SEC

/* An epoch is large enough to be worth waking the workers for, and small enough for the cache. */
#define EPOCH_BYTES_PER_CPU (128u << 10)

/* A live source's records are decoded when this much of them has come, or this much time. */
#define UNDECODED_BYTES_PER_CPU (32u << 10)
#define MAX_UNDECODED_NS	(50 * NSEC_PER_MSEC)

/* Long trace records are taken in slices, so that their steps are still in the cache. */
#define SLICE_BYTES  (16u << 10)
#define SLICE_TOKENS 512

void intake_recount(struct analysis *analysis, struct cpu *cpu)
{
	const struct step_queue *queue = &cpu->stream.queue;
	size_t bytes = (queue->ready - queue->head) * sizeof(*queue->steps) +
		       cpu->exit_count * sizeof(*cpu->exits);

	analysis->cpu_bytes += bytes - cpu->held_bytes;
	cpu->held_bytes = bytes;
}

/* The time that every traced CPU has reached, or UINT64_MAX if none is traced. */
static uint64_t common_time(struct analysis *analysis)
{
	struct heap *active = &analysis->active_cpus;

	while (active->count) {
		struct cpu *cpu = active->entries[0].item;

		if (!cpu->stream.active) {
			heap_pop(active);
			cpu->watched = false;
		} else if (cpu->stream.reached != heap_time(active)) {
			heap_replace_first(active, cpu->stream.reached, 0, cpu);
		} else {
			break;
		}
	}
	return heap_time(active);
}

/*
 * Guests' names come after the trace that they name, so we wait for the watermark. If an agent
 * keeps it back for too long, we wait only for the other agents, and the silent one's VM goes
 * unnamed.
 */
static uint64_t wait_for_agents(struct analysis *analysis, uint64_t common)
{
	if (analysis->watermark_ends && common > analysis->watermark_ends) {
		analysis->watermark = analysis->watermark_ends = 0;
		return common;
	}
	if (!analysis->watermark || analysis->watermark >= common)
		return common;
	if (analysis->due <= analysis->watermark &&
	    common - analysis->watermark <= MAX_AGENT_WAIT_NS &&
	    held_bytes(analysis) <= MAX_AGENT_WAIT_BYTES)
		return analysis->watermark;
	return max_u64(analysis->watermark, common - min_u64(common, PTWHO_GUEST_LAG_NS));
}

static bool is_one_stream(const struct analysis *analysis)
{
	return !analysis->sideband.added && analysis->cpu_count == 1;
}

static bool is_worth_taking(const struct analysis *analysis)
{
	const struct analysis_alarm *alarm = analysis->alarm;

	if (is_one_stream(analysis) || (alarm && alarm->time <= analysis->due))
		return true;
	if (analysis->due <= analysis->now)
		return false;
	return !analysis->machine.by_epochs || analysis->due - analysis->now >= MAX_EPOCH_NS ||
	       held_bytes(analysis) >=
		       analysis->left_bytes + (size_t)EPOCH_BYTES_PER_CPU * analysis->cpu_count;
}

static int limit_held_bytes(struct analysis *analysis)
{
	if (held_bytes(analysis) <= MAX_HELD_BYTES)
		return 0;
	return analysis_take_until(analysis, analysis->newest);
}

static int take_what_is_due(struct analysis *analysis, uint64_t reached)
{
	uint64_t common = min_u64(common_time(analysis), reached);

	if (held_bytes(analysis) > MAX_HELD_BYTES || common < analysis->grace_until || !common)
		return limit_held_bytes(analysis);
	/* Steps at that very time may still come, which matters unless there is nothing to merge.
	 */
	analysis->due = max_u64(analysis->due,
				wait_for_agents(analysis, common) - !is_one_stream(analysis));
	return is_worth_taking(analysis) ? analysis_take_until(analysis, analysis->due) : 0;
}

/* A recording begins with its first step. */
static int resolve_selection(struct analysis *analysis)
{
	struct selection *selection = analysis->selection;
	uint64_t first;

	if (!selection || selection->resolved)
		return 0;
	first = analysis_first_step(analysis);
	if (first == UINT64_MAX)
		return 0;
	return selection_resolve(selection, &analysis->machine.host, first, 0, NULL);
}

static bool has_enough(const struct analysis *analysis)
{
	const struct selection *selection = analysis->selection;

	return selection && selection->resolved && analysis->now > selection->end &&
	       analysis->now - selection->end > selection->margin;
}

static int note_progress(struct analysis *analysis, struct cpu *cpu)
{
	intake_recount(analysis, cpu);
	analysis->newest = max_u64(analysis->newest, cpu->stream.reached);
	analysis->grace_until = cpu->grace_until ?: analysis->grace_until;
	cpu->grace_until = 0;
	if (!cpu->stream.active || cpu->watched)
		return 0;
	cpu->watched = !heap_push(&analysis->active_cpus, cpu->stream.reached, 0, cpu);
	return cpu->watched ? 0 : -ENOMEM;
}

/* Takes whatever the CPU's latest steps have made due. */
static int follow_stream(struct analysis *analysis, struct cpu *cpu)
{
	int err = note_progress(analysis, cpu) ?: resolve_selection(analysis);

	if (!err)
		err = take_what_is_due(analysis, cpu->stream.reached);
	return !err && has_enough(analysis) ? SINK_HAS_ENOUGH : err;
}

/* Slices depend on the number of threads, so no epoch of several CPUs may end at one. */
static int follow_slice(struct analysis *analysis, struct cpu *cpu)
{
	return analysis->cpu_count == 1 ? follow_stream(analysis, cpu) : 0;
}

int intake_decode(struct analysis *analysis)
{
	uint64_t reached = 0;
	int err;

	if (!analysis->undecoded_bytes || analysis->is_ringing)
		return 0;
	err = decode_all(analysis);
	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next) {
		err = note_progress(analysis, cpu);
		reached = max_u64(reached, cpu->stream.reached);
	}
	err = err ?: resolve_selection(analysis);
	return err ?: take_what_is_due(analysis, reached);
}

static int put_aside(struct analysis *analysis, struct cpu *cpu, const struct ptwho_record *record,
		     const void *payload)
{
	if (decode_later(analysis, cpu, record, payload))
		return -ENOMEM;
	if (analysis->undecoded_bytes < (size_t)UNDECODED_BYTES_PER_CPU * analysis->cpu_count &&
	    record->time < analysis->decoded_at + MAX_UNDECODED_NS)
		return 0;
	analysis->decoded_at = record->time;
	return intake_decode(analysis);
}

static int put_bytes(struct analysis *analysis, struct cpu *cpu, const struct ptwho_record *record,
		     const uint8_t *bytes, size_t from, size_t to)
{
	struct ptwho_record slice = *record;
	int err = 0;

	for (; !err && from < to; from += slice.size) {
		slice.offset = record->offset + from;
		slice.size = min_u64(to - from, SLICE_BYTES);
		err = decode_record(cpu, &slice, bytes + from);
		err = err ?: follow_slice(analysis, cpu);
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

	err = put_bytes(analysis, cpu, record, bytes, 0, prescan->from);
	err = err ?: stream_join(&cpu->stream, prescan);
	for (size_t done = 1; !err && done < prescan->count; done += SLICE_TOKENS) {
		err = stream_put_tokens(&cpu->stream, prescan->tokens + done,
					min_u64(prescan->count - done, SLICE_TOKENS));
		err = err ?: follow_slice(analysis, cpu);
	}
	return err ?: put_bytes(analysis, cpu, record, bytes, prescan->to, record->size);
}

/*
 * Ends a row of VM exits of which only the first was held. A stall may follow its last, so that one
 * is held too, before its time can become due, and so is the next.
 */
static int end_row_of_exits(struct analysis *analysis, struct cpu *cpu)
{
	if (!analysis->times_exits || !cpu)
		return 0;
	cpu->exit_tid = 0;
	if (!cpu->exit_is_skipped)
		return 0;
	cpu->exit_is_skipped = false;
	if (!record_queue_add(&analysis->sideband, cpu->exit_record.time, &cpu->exit_record,
			      &cpu->exit))
		return -ENOMEM;
	return 0;
}

static int put_stream_record(struct analysis *analysis, const struct ptwho_record *record,
			     const void *payload)
{
	struct ptwho_cpu setup;
	struct cpu *cpu;
	int err;

	if (record->cpu >= PTWHO_MAX_CPUS)
		return 0;
	cpu = analysis_get_cpu(analysis, record->cpu);
	if (!cpu || end_row_of_exits(analysis, cpu))
		return -ENOMEM;
	if (record->type == PTWHO_RECORD_CPU) {
		/* What is due was traced with the earlier settings. */
		err = cpu->undecoded_bytes ? intake_decode(analysis) : 0;
		err = err ?: analysis_catch_up(analysis);
		record_read(&setup, sizeof(setup), record, payload);
		cpu_context_configure(&cpu->context, &setup);
		return err ?: stream_put(&cpu->stream, record, payload);
	}
	if (analysis->is_live && analysis->machine.by_epochs)
		return put_aside(analysis, cpu, record, payload);
	if (record->type == PTWHO_RECORD_TRACE)
		err = put_trace(analysis, cpu, record, payload);
	else
		err = decode_record(cpu, record, payload);
	return err ?: follow_stream(analysis, cpu);
}

static int hold(struct analysis *analysis, const struct ptwho_record *record, const void *payload)
{
	if (!record_queue_add(&analysis->sideband, record->time, record, payload))
		return -ENOMEM;
	analysis->newest = max_u64(analysis->newest, record->time);
	return limit_held_bytes(analysis);
}

static int put_loss(struct analysis *analysis, const struct ptwho_record *record,
		    const void *payload)
{
	struct ptwho_sideband_lost lost;
	struct held_record *begin;

	record_read(&lost, sizeof(lost), record, payload);
	begin = record_queue_add(&analysis->sideband, min_u64(lost.since, record->time), record,
				 payload);
	if (!begin)
		return -ENOMEM;
	begin->is_early = true;
	return hold(analysis, record, payload);
}

static bool is_routine(const struct analysis *analysis, const struct cpu *cpu, int32_t tid,
		       const struct ptwho_vm_exit *exit)
{
	if (analysis->times_exits &&
	    exit->entered - cpu->exit_record.time >=
		    host_time_from_ns(&analysis->machine.host, MIN_STALL_NS))
		return false;
	return cpu->exit_tid == tid && cpu->exit.sequence + 1 == exit->sequence &&
	       !vm_exit_halts(cpu->exit.reason) && !vm_exit_halts(exit->reason);
}

/* Nine records in ten are exits, and most of them are of no use to a listener that only sums. */
static int put_exit(struct analysis *analysis, const struct ptwho_record *record,
		    const void *payload)
{
	struct cpu *cpu = analysis_get_cpu(analysis, record->cpu);
	struct ptwho_vm_exit exit;
	bool skips;

	if (!cpu)
		return -ENOMEM;
	record_read(&exit, sizeof(exit), record, payload);
	if (analysis->counts_exits) {
		if (array_reserve(&cpu->exits, &cpu->exit_capacity, cpu->exit_count + 1))
			return -ENOMEM;
		cpu->exits[cpu->exit_count++] = (struct counted_exit){
			record->time, exit.vm_id, record->tid, exit.vcpu, exit.dropped,
		};
		intake_recount(analysis, cpu);
	}

	skips = analysis->machine.by_epochs && is_routine(analysis, cpu, record->tid, &exit);
	if (!skips && end_row_of_exits(analysis, cpu))
		return -ENOMEM;
	cpu->exit_tid = record->tid;
	cpu->exit_is_skipped = skips;
	cpu->exit_record = *record;
	cpu->exit_record.size = sizeof(exit);
	cpu->exit = exit;
	if (!skips)
		return hold(analysis, record, payload);
	analysis->newest = max_u64(analysis->newest, record->time);
	return limit_held_bytes(analysis);
}

static int note_guest_tsc(struct analysis *analysis, const struct ptwho_record *record,
			  const void *payload)
{
	struct guest_tsc *guest, news = {};
	struct ptwho_vcpu vcpu;
	int err;

	record_read(&vcpu, sizeof(vcpu), record, payload);
	if (record->type == PTWHO_RECORD_VCPU)
		news = (struct guest_tsc){ vcpu.tsc_offset, vcpu.tsc_ratio };
	guest = map_find(&analysis->guest_tscs, &vcpu.vmcs);
	if (guest ? !memcmp(guest, &news, sizeof(news)) : !news.ratio)
		return 0;

	/* The trace that has come so far was written under the old offset. */
	err = guest ? intake_decode(analysis) : 0;
	guest = err ? NULL : map_get(&analysis->guest_tscs, &vcpu.vmcs);
	if (!guest)
		return err ?: -ENOMEM;
	*guest = news;
	if (!news.ratio)
		map_remove(&analysis->guest_tscs, guest);
	return 0;
}

static int put_watermark(struct analysis *analysis, const struct ptwho_record *record,
			 const void *payload)
{
	analysis->watermark = record->time;
	analysis->watermark_ends = 0;
	return owners_set_unheard(&analysis->machine.owners, payload,
				  record->size / sizeof(uint64_t), record->time);
}

/* A recording that does not go on from the last one may find every CR3 and VMCS in new hands. */
static int end_recording(struct analysis *analysis)
{
	struct machine *machine = &analysis->machine;
	int err = analysis_finish(analysis);

	for (struct listener *to = machine->listeners; to && !err; to = to->next)
		err = to->end ? to->end(to) : 0;
	owners_clear(&machine->owners);
	for (struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next)
		cpu_context_forget_thread(&cpu->context, true);
	return err;
}

static void note_recorder_gone(struct analysis *analysis)
{
	uint64_t end = 0;

	for (struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next)
		end = max_u64(end, cpu->stream.reached);
	for (struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next)
		cpu_context_end_recording(&cpu->context, end);
}

static int put_host(struct analysis *analysis, const struct ptwho_record *record,
		    const void *payload)
{
	int err = intake_decode(analysis);
	uint32_t old_flags = analysis->machine.host.flags;
	struct ptwho_host host;

	record_read(&host, sizeof(host), record, payload);
	if (!err && analysis->first_cpu && record->time > analysis->newest) {
		err = end_recording(analysis);
		/* Between two boots the host was down, which counts as offline. */
		if (!memcmp(host.boot_id, analysis->machine.host.boot_id, sizeof(host.boot_id)))
			note_recorder_gone(analysis);
	} else if (!err) {
		err = analysis_catch_up(analysis);
	}
	/* Its settings may have changed, so that it has no agents any more. */
	if (analysis->watermark && !analysis->watermark_ends)
		analysis->watermark_ends = record->time + FIRST_WATERMARK_NS;
	analysis->machine.host = host;
	/* The answers that the CPUs have cached depend on these, as on whether the host has PTI. */
	if (analysis->first_cpu && analysis->machine.host.flags != old_flags)
		analysis->machine.owners.changes++;
	return err;
}

int intake_put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct analysis *analysis = container_of(sink, struct analysis, sink);

	if (unlikely(!analysis->groups) && analysis_start(analysis))
		return -ENOMEM;
	if (record->type == PTWHO_RECORD_VM_EXIT && record->cpu < PTWHO_MAX_CPUS)
		return put_exit(analysis, record, payload);
	if (record_is_of_stream(record))
		return put_stream_record(analysis, record, payload);

	switch (record->type) {
	case PTWHO_RECORD_HOST:
		return put_host(analysis, record, payload);
	case PTWHO_RECORD_END:
	case PTWHO_RECORD_CODE:
	case PTWHO_RECORD_CODE_PAGE:
	case PTWHO_RECORD_JIT_FUNCTION:
		return 0;
	case PTWHO_RECORD_GUEST_HORIZON:
		return put_watermark(analysis, record, payload);
	case PTWHO_RECORD_SWITCH:
		if (record->cpu < PTWHO_MAX_CPUS &&
		    end_row_of_exits(analysis, analysis->cpus[record->cpu]))
			return -ENOMEM;
		return hold(analysis, record, payload);
	case PTWHO_RECORD_SIDEBAND_LOST:
		return put_loss(analysis, record, payload);
	case PTWHO_RECORD_VCPU:
	case PTWHO_RECORD_VCPU_END:
		return note_guest_tsc(analysis, record, payload) ?: hold(analysis, record, payload);
	default:
		return hold(analysis, record, payload);
	}
}

int intake_finish(struct analysis *analysis)
{
	int err = intake_decode(analysis);

	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next) {
		err = end_row_of_exits(analysis, cpu) ?: stream_finish(&cpu->stream);
		err = err ?: note_progress(analysis, cpu);
	}
	return err ?: resolve_selection(analysis);
}
