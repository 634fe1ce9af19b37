// SPDX-License-Identifier: MIT
#include "flow/trace_index.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/io.h"
#include "util/util.h"

static struct cpu_trace *get_cpu_trace(struct trace_index *trace_index, uint32_t cpu)
{
	struct cpu_trace *cpu_trace = map_get(&trace_index->cpu_traces, &cpu);

	if (cpu_trace)
		cpu_trace->cpu = cpu;
	return cpu_trace;
}

static bool is_idle(const struct trace_index *trace_index)
{
	return trace_index->optional && !trace_index->has_branches;
}

/*
 * Copies @who for use as a hash key, with zeros in the padding and after the strings. The CR3 and
 * address space that a kernel thread only borrows are left out.
 */
static void reduce_identity(struct identity *to, const struct identity *who)
{
	memset(to, 0, sizeof(*to));
	to->where = who->where;
	to->cause = who->cause;
	to->flags = who->flags & ~IDENTITY_LAZY;
	to->cr3 = who->flags & IDENTITY_LAZY ? NO_ADDRESS : who->cr3;
	to->vmcs = who->vmcs;
	to->space_id = who->flags & IDENTITY_LAZY ? 0 : who->space_id;
	to->vm_id = who->vm_id;
	to->process_born = who->process_born;
	to->thread_born = who->thread_born;
	to->pid = who->pid;
	/* Samples miss switches, so a stack cannot follow the thread that they name. */
	to->tid = who->flags & IDENTITY_ESTIMATED ? NO_ID : who->tid;
	to->vm_pid = who->vm_pid;
	to->vcpu = who->vcpu;
	to->vm_has_namesake = who->vm_has_namesake;
	to->named_by = who->named_by;
	to->cgroup = who->cgroup;
	to->host_cgroup = who->host_cgroup;
	memcpy(to->vm_uuid, who->vm_uuid, strlen(who->vm_uuid));
	memcpy(to->comm, who->comm, strlen(who->comm));
	memcpy(to->process_comm, who->process_comm, strlen(who->process_comm));
	memcpy(to->vm, who->vm, strlen(who->vm));
}

/*
 * Returns the owner whose user mappings apply during @span. A kernel thread runs no user code. But
 * where times are estimates, user code that ran just before or after it can fall within its
 * interval, and that code is in the address space whose CR3 the kernel thread borrows.
 */
static const struct owner *space_owner_of(struct cpu_trace *cpu_trace, const struct span *span,
					  const struct owner *owner)
{
	if (!(span->who->flags & IDENTITY_LAZY))
		cpu_trace->lender = owner;
	return cpu_trace->lender && cpu_trace->lender->who.cr3 == span->who->cr3 ?
		       cpu_trace->lender :
		       owner;
}

static bool goes_on(const struct cpu_trace *cpu_trace, const struct sched_interval *interval)
{
	const struct sched_interval *last;

	if (interval->unseen || !cpu_trace->sched_intervals.count)
		return false;
	last = &cpu_trace->sched_intervals.at[cpu_trace->sched_intervals.count - 1];
	return last->owner == interval->owner && last->space_owner == interval->space_owner;
}

static int take_span(struct listener *listener, const struct span *span)
{
	struct trace_index *trace_index = container_of(listener, struct trace_index, listener);
	struct cpu_trace *cpu_trace = get_cpu_trace(trace_index, span->cpu);
	struct sched_interval interval = { span->start };
	struct identity key;
	void *unseen;

	if (is_idle(trace_index))
		return 0;
	reduce_identity(&key, span->who);
	/* A raw trace of user mode has no PIP. Its code can be followed, though it is nobody's. */
	if (key.cause == PTWHO_GAP_UNSTATED && span->bytes &&
	    !(analysis_host(trace_index->analysis)->flags & PTWHO_HOST_SIDEBAND)) {
		key.where = WHERE_HOST;
		key.cause = PTWHO_GAP_NONE;
	}
	interval.owner = map_get(&trace_index->owners, &key);
	if (!cpu_trace || !interval.owner)
		return -ENOMEM;
	interval.owner->who = key;
	interval.owner->matches |=
		key.where && selection_has_identity(trace_index->selection, span->who);
	interval.owner->selected = interval.owner->matches;
	interval.space_owner = space_owner_of(cpu_trace, span, interval.owner);

	if (key.where == WHERE_GUEST || (key.where == WHERE_HOST && key.tid > 0)) {
		struct thread_key thread = thread_key_of(&key, span->cpu);

		/* With its kin, a thread is selected for all its time or for none. */
		if (!(interval.owner->selected || trace_index->takes_kin) ||
		    !selection_has_cpu(trace_index->selection, span->cpu)) {
			if (!map_get(&trace_index->unseen, &thread))
				return -ENOMEM;
		} else if ((unseen = map_find(&trace_index->unseen, &thread))) {
			map_remove(&trace_index->unseen, unseen);
			interval.unseen = true;
		}
	}
	if (goes_on(cpu_trace, &interval))
		return 0;
	return spill_append(&trace_index->spill, &cpu_trace->sched_intervals, interval);
}

static int take_step(struct listener *listener, uint32_t cpu, const struct step *step)
{
	struct trace_index *trace_index = container_of(listener, struct trace_index, listener);
	struct cpu_trace *cpu_trace = get_cpu_trace(trace_index, cpu);
	struct time_anchor anchor = { step->offset, step->time, .is_psb = step->kind == STEP_PSB };

	if (!cpu_trace)
		return -ENOMEM;
	if (step->kind == STEP_PACKET || step->flags & STEP_RESTATED || !cpu_trace->extents.count)
		return 0;
	if (cpu_trace->time_anchors.count) {
		const struct time_anchor *last =
			&cpu_trace->time_anchors.at[cpu_trace->time_anchors.count - 1];

		if (anchor.offset < last->offset + last->is_psb)
			return 0;
		anchor.time = max_u64(anchor.time, last->time);
		anchor.bus_cycle_ticks = last->bus_cycle_ticks;
	}
	if (step->kind == STEP_PSB || step->kind == STEP_WAKE)
		anchor.bus_cycle_ticks = (float)((double)step->value / RATE_SCALE);
	return spill_append(&trace_index->spill, &cpu_trace->time_anchors, anchor);
}

static int take_record(struct listener *listener, const struct ptwho_record *record,
		       const void *payload)
{
	struct trace_index *trace_index = container_of(listener, struct trace_index, listener);
	struct ptwho_thread thread;
	struct cpu_trace *cpu_trace;

	if (is_idle(trace_index))
		return 0;
	if (record->type != PTWHO_RECORD_FORK && record->type != PTWHO_RECORD_EXEC &&
	    record->type != PTWHO_RECORD_EXIT)
		return code_map_put(trace_index->code_map, record, payload);
	cpu_trace = get_cpu_trace(trace_index, record->cpu);
	if (!cpu_trace)
		return -ENOMEM;
	record_read(&thread, sizeof(thread), record, payload);
	return spill_append(&trace_index->spill, &cpu_trace->task_events,
			    (struct task_event){ record->time, thread.tid, record->type,
						 thread.pid != thread.tid });
}

static int spool(struct trace_index *trace_index, struct cpu_trace *cpu_trace,
		 struct ptwho_record *record, const void *bytes)
{
	uint64_t alignment, position;
	int err;

	if (record->offset + cpu_trace->shift < cpu_trace->reached + cpu_trace->broken)
		cpu_trace->shift = cpu_trace->reached + 1 - record->offset;
	record->offset += cpu_trace->shift;
	cpu_trace->reached = record->offset + record->size;
	cpu_trace->broken = false;
	if (!selection_has_cpu(trace_index->selection, cpu_trace->cpu) ||
	    !cpu_trace_has_branches(cpu_trace))
		return 0;

	if (trace_index->fd < 0)
		trace_index->fd = open_scratch_file();
	if (trace_index->fd < 0)
		return trace_index->fd;
	/*
	 * Linux gives a write one large folio only if it is aligned to its size. Otherwise the
	 * scratch file costs a third more. The holes that this leaves take no space.
	 */
	alignment = 1ull << (63 - __builtin_clzll(record->size | 1));
	position = (trace_index->spooled + alignment - 1) & -alignment;
	if (lseek(trace_index->fd, (off_t)position, SEEK_SET) < 0)
		return -errno;
	trace_index->spooled = position + record->size;
	err = write_all(trace_index->fd, bytes, record->size);
	if (err)
		return err;
	return spill_append(&trace_index->spill, &cpu_trace->extents,
			    (struct extent){ record->offset, record->size, position });
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct trace_index *trace_index = container_of(sink, struct trace_index, sink);
	struct ptwho_record shifted = *record;
	struct cpu_trace *cpu_trace;
	int err = 0;

	if (record_is_code(record))
		return code_map_put(trace_index->code_map, record, payload);
	if (trace_index->has_enough)
		return 0;
	if (record->type >= PTWHO_RECORD_CPU && record->type <= PTWHO_RECORD_GAP &&
	    record->cpu < PTWHO_MAX_CPUS) {
		cpu_trace = get_cpu_trace(trace_index, record->cpu);
		if (!cpu_trace)
			return -ENOMEM;
		if (record->type == PTWHO_RECORD_CPU)
			record_read(&cpu_trace->setup, sizeof(cpu_trace->setup), record, payload);
		else if (record->type == PTWHO_RECORD_TRACE && !is_idle(trace_index))
			err = spool(trace_index, cpu_trace, &shifted, payload);
		trace_index->has_branches |= cpu_trace->setup.rtit_ctl & RTIT_BRANCH_EN &&
					     cpu_trace_has_branches(cpu_trace);
		cpu_trace->broken |= record->type == PTWHO_RECORD_GAP;
	}
	if (!err)
		err = record_put(analysis_sink(trace_index->analysis), &shifted, payload);

	/* Keep reading even if the analysis has enough, since the code records come last. */
	trace_index->has_enough = err == SINK_HAS_ENOUGH && !is_idle(trace_index);
	return trace_index->has_enough ? 0 : err;
}

long trace_index_read(const struct trace_index *trace_index, const struct cpu_trace *cpu_trace,
		      uint64_t offset, uint8_t *to, size_t size)
{
	size_t low = 0, high = cpu_trace->extents.count, done = 0;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (cpu_trace->extents.at[middle].offset + cpu_trace->extents.at[middle].size <=
		    offset)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < cpu_trace->extents.count && done < size; low++) {
		const struct extent *extent = &cpu_trace->extents.at[low];
		uint64_t skipped = offset + done - extent->offset, count;

		if (skipped > extent->size)
			break;
		count = min_u64(size - done, extent->size - skipped);
		if (pread(trace_index->fd, to + done, count, (off_t)(extent->position + skipped)) !=
		    (ssize_t)count)
			return -EIO;
		done += count;
	}
	return (long)done;
}

size_t cpu_trace_sched_interval_at(const struct cpu_trace *cpu_trace, uint64_t time)
{
	size_t low = 0, high = cpu_trace->sched_intervals.count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		if (cpu_trace->sched_intervals.at[middle].start <= time)
			low = middle;
		else
			high = middle;
	}
	return low;
}

void trace_index_init(struct trace_index *trace_index, struct analysis *analysis,
		      const struct selection *selection, struct code_map *code_map)
{
	*trace_index = (struct trace_index){
		.sink = { put, analysis_sink(analysis)->ahead },
		.listener = { .span = take_span, .record = take_record, .step = take_step },
		.analysis = analysis,
		.selection = selection,
		.code_map = code_map,
		.cpu_traces = MAP_OF(uint32_t, struct cpu_trace),
		.owners = MAP_OF(struct identity, struct owner),
		.unseen = MAP_OF(struct thread_key, uint64_t),
		.fd = -1,
	};
	analysis_listen(analysis, &trace_index->listener);
}

void trace_index_done(struct trace_index *trace_index)
{
	spill_done(&trace_index->spill);
	map_clear(&trace_index->cpu_traces);
	map_clear(&trace_index->owners);
	map_clear(&trace_index->unseen);
	if (trace_index->fd >= 0)
		close(trace_index->fd);
}
