// SPDX-License-Identifier: MIT
/*
 * Spans are summed by identity, in memos, and the memos are added to the rows later and in no
 * order. So nothing here may depend on that order: a row's name and place are chosen by the spans'
 * times.
 */
#include <errno.h>
#include <stdlib.h>

#include "attrib/identity_index.h"
#include "stats/totals.h"
#include "util/util.h"

struct memo {
	struct span_place first;
	uint64_t row_id; /* a hash of its row's key, or 0 before the first span */
	uint64_t time, user_time, bytes, switches;
	uint64_t last_end;
};

/* For BY_CPU, where a switch is any change of these. */
struct context {
	uint64_t cr3, vmcs;
	int32_t tid, where;
};

/* Each is written by its CPU's thread, so each has cache lines of its own. */
struct cpu_totals {
	_Alignas(64) uint64_t row_id; /* of the last span */
	struct context context;
	struct row row; /* BY_CPU */
};

static __attribute__((noinline)) struct cpu_totals *add_cpu(struct totals *totals, uint32_t number)
{
	struct cpu_totals *cpu = aligned_alloc(_Alignof(struct cpu_totals), sizeof(*cpu));

	if (cpu)
		*cpu = (struct cpu_totals){ .row = { NOBODY, (int32_t)number,
						     .is_left_out = true } };
	return totals->cpus[number] = cpu;
}

static bool comes_before(const struct span_place *a, const struct span_place *b)
{
	if (a->end != b->end)
		return a->end < b->end;
	if (a->cpu != b->cpu)
		return a->cpu < b->cpu;
	return a->offset != b->offset ? a->offset < b->offset : a->is_served < b->is_served;
}

static __attribute__((noinline)) void note_first(const struct totals *totals, struct memo *memo,
						 const struct span *span)
{
	struct span_place place = { span->end, span->offset, span->cpu };

	if (!memo->row_id) {
		struct identity who = *span->who;
		struct row_key key = identity_project(totals->by, &who);

		memo->row_id = hash_bytes(&key, sizeof(key)) | 1;
		memo->first = place;
	} else if (comes_before(&place, &memo->first)) {
		memo->first = place;
	}
}

static int add_spans(struct listener *listener, const struct span *spans, size_t count)
{
	struct totals *totals = container_of(listener, struct totals, listener);
	struct cpu_totals *cpu = totals->cpus[spans->cpu] ?: add_cpu(totals, spans->cpu);
	uint64_t row_id;

	if (!cpu)
		return -ENOMEM;
	row_id = cpu->row_id;
	for (const struct span *span = spans; span < spans + count; span++) {
		struct memo *memo = listener_memo(listener, span->who);

		if (unlikely(!memo->row_id || span->end <= memo->first.end)) {
			if (span->who->where == WHERE_UNKNOWN)
				continue;
			note_first(totals, memo, span);
		}
		memo->time += span->end - span->start;
		memo->user_time += span->user_time;
		memo->bytes += span->bytes;
		memo->switches += memo->row_id != row_id;
		memo->last_end = max_u64(memo->last_end, span->end);
		row_id = memo->row_id;
	}
	cpu->row_id = row_id;
	return 0;
}

/*
 * The higher, the better the name. A thread is a vCPU's only from its first entry on, and one that
 * has lost its mm no longer knows its process's name.
 */
static int name_grade(const struct row *row)
{
	const struct identity *who = &row->who;
	bool is_vcpu_thread = who->where == WHERE_HOST && who->vcpu != NO_ID;

	return 8 * row->has_run + 4 * is_vcpu_thread + 2 * (who->vm_id != 0) +
	       (*who->process_comm || who->tid != NO_ID);
}

static bool has_better_name(const struct row *part, const struct row *row)
{
	if (name_grade(part) != name_grade(row))
		return name_grade(part) > name_grade(row);
	if (part->named_at != row->named_at)
		return part->named_at > row->named_at;
	return (strcmp(part->who.comm, row->who.comm) ?: (part->who.cgroup > row->who.cgroup)) > 0;
}

static uint64_t placed_at(const struct row *row)
{
	return row->who.cgroup ? row->placed_at ?: row->named_at : 0;
}

static void add_name(struct row *row, const struct row *part)
{
	const struct identity *news = &part->who;
	bool both_ran = row->has_run && part->has_run && news->where == WHERE_GUEST;
	/* A row shows a vCPU only while all of its spans agree on it. */
	bool vcpus_differ = both_ran && row->who.vcpu != news->vcpu;
	bool vmcss_differ =
		both_ran && row->who.vmcs != news->vmcs && !(news->flags & IDENTITY_NESTED);
	uint8_t doubts = (row->who.flags | news->flags) & IDENTITY_DOUBTS;
	/* Samples of a guest give only some of a process's spans a cgroup. */
	const struct row *placed = placed_at(part) > placed_at(row) ? part : row;
	uint64_t cgroup_at = placed_at(placed);
	uint32_t cgroup = placed->who.cgroup;

	if (has_better_name(part, row)) {
		row->who = *news;
		row->named_at = part->named_at;
	}
	if (news->where == WHERE_GUEST) {
		row->who.cgroup = cgroup;
		row->placed_at = cgroup_at;
	}
	row->who.flags |= doubts;
	if (vcpus_differ)
		row->who.vcpu = NO_ID;
	if (vmcss_differ)
		row->who.vmcs = NO_ADDRESS;
	row->has_run |= part->has_run;
}

static struct row *add_part(struct totals *totals, const struct row_key *key,
			    const struct row *part)
{
	size_t count = map_count(&totals->rows);
	struct row *row = map_get(&totals->rows, key);

	if (!row)
		return NULL;
	if (map_count(&totals->rows) > count) {
		*row = *part;
		row->number = count;
		return row;
	}
	add_name(row, part);
	if (comes_before(&part->first, &row->first))
		row->first = part->first;
	row->time += part->time;
	row->user_time += part->user_time;
	row->bytes += part->bytes;
	row->switches += part->switches;
	row->host_time += part->host_time;
	row->guest_time += part->guest_time;
	row->vmm_time += part->vmm_time;
	row->selected += part->selected;
	row->is_left_out &= part->is_left_out;
	return row;
}

/* The time of a thread that works for a VM also shows in the row of its VM or vCPU. */
static int add_service(struct totals *totals, const struct identity *who, const struct memo *memo)
{
	struct row part = { *who, NO_ID, .first = memo->first, .named_at = memo->last_end,
			    .is_left_out = !identity_notes(who)->selected };
	struct row_key key;

	if (is_vmm_thread(who) && totals->by == BY_VCPU)
		return 0;
	*(is_vmm_thread(who) ? &part.vmm_time : &part.host_time) = memo->time;
	part.who.where = WHERE_GUEST;
	part.first.is_served = true;
	key = identity_project(totals->by, &part.who);
	return add_part(totals, &key, &part) ? 0 : -ENOMEM;
}

static int collect(struct listener *listener, const struct identity *who, void *sums)
{
	struct totals *totals = container_of(listener, struct totals, listener);
	bool serves_vm = who->where == WHERE_HOST && who->vm_id &&
			 (totals->by == BY_VM || totals->by == BY_VCPU);
	bool is_selected = identity_notes(who)->selected;
	const struct memo *memo = sums;
	struct row_key key;
	struct row part;

	part = (struct row){
		.who = *who,
		.cpu = NO_ID,
		.time = memo->time,
		.user_time = memo->user_time,
		.bytes = memo->bytes,
		.switches = memo->switches,
		.guest_time = totals->by == BY_CGROUP && who->where == WHERE_GUEST ? memo->time : 0,
		.selected = is_selected ? memo->time : 0,
		.first = memo->first,
		.named_at = memo->last_end,
		.has_run = true,
		.is_left_out = !is_selected,
	};
	key = identity_project(totals->by, &part.who);
	if (totals->take_process && who->where == WHERE_HOST && who->pid != NO_ID && !who->vm_id)
		return totals->take_process(totals, &part);
	/* Whoever asks for a VM wants its row, and not that of the whole host. */
	part.is_left_out |= serves_vm && identity_notes(who)->is_named;
	if (!add_part(totals, &key, &part))
		return -ENOMEM;
	return serves_vm ? add_service(totals, who, memo) : 0;
}

const struct row *totals_get_row(struct totals *totals, const struct identity *who)
{
	struct row part = { *who, NO_ID, .first.end = UINT64_MAX };
	struct row_key key = identity_project(totals->by, &part.who);

	return add_part(totals, &key, &part);
}

static inline void add_to_cpu(struct cpu_totals *cpu, const struct span *span)
{
	const struct identity *who = span->who;
	struct context context = { who->cr3, who->vmcs, who->tid, who->where };
	uint64_t time = span->end - span->start;
	bool is_selected = identity_notes(who)->selected;
	struct row *row = &cpu->row;

	row->is_left_out &= !is_selected;
	if (unlikely(who->where == WHERE_UNKNOWN)) {
		row->unattributed += time;
		return;
	}
	row->time += time;
	row->selected += is_selected ? time : 0;
	row->user_time += span->user_time;
	row->bytes += span->bytes;
	if (who->where == WHERE_GUEST)
		row->guest_time += time;
	else if (who->flags & IDENTITY_IDLE)
		row->idle_time += time;
	else
		row->host_time += time;
	row->switches += context.cr3 != cpu->context.cr3 || context.vmcs != cpu->context.vmcs ||
			 context.tid != cpu->context.tid || context.where != cpu->context.where;
	cpu->context = context;
}

static int add_spans_by_cpu(struct listener *listener, const struct span *spans, size_t count)
{
	struct totals *totals = container_of(listener, struct totals, listener);
	struct cpu_totals *cpu = totals->cpus[spans->cpu] ?: add_cpu(totals, spans->cpu);

	if (!cpu)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		add_to_cpu(cpu, &spans[i]);
	return 0;
}

static int gather_cpus(struct listener *listener)
{
	struct totals *totals = container_of(listener, struct totals, listener);

	map_clear(&totals->rows);
	for (int32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++) {
		if (totals->cpus[cpu] &&
		    !add_part(totals, &(struct row_key){ .cpu = cpu }, &totals->cpus[cpu]->row))
			return -ENOMEM;
	}
	return 0;
}

static int compare_rows(const void *left, const void *right)
{
	const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;

	if (a->cpu != b->cpu)
		return a->cpu - b->cpu;
	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	if (comes_before(&a->first, &b->first) || comes_before(&b->first, &a->first))
		return comes_before(&a->first, &b->first) ? -1 : 1;
	return memcmp(&a->who, &b->who, sizeof(a->who));
}

struct row **totals_sorted_all(const struct totals *totals, size_t *ret_count)
{
	return map_sorted(&totals->rows, compare_rows, ret_count);
}

struct row **totals_sorted(const struct totals *totals, size_t *ret_count)
{
	size_t count;
	struct row **rows = totals_sorted_all(totals, &count);

	*ret_count = 0;
	for (size_t i = 0; rows && i < count; i++) {
		if (!rows[i]->is_left_out)
			rows[(*ret_count)++] = rows[i];
	}
	return rows;
}

void totals_init(struct totals *totals, enum grouping by)
{
	memset(totals, 0, sizeof(*totals));
	if (by == BY_CPU)
		totals->listener =
			(struct listener){ .spans = add_spans_by_cpu, .gather = gather_cpus };
	else
		totals->listener = (struct listener){ .spans = add_spans,
						      .collect = collect,
						      .memo_bytes = sizeof(struct memo) };
	totals->listener.sums = true;
	totals->by = by;
	totals->rows = MAP_OF(struct row_key, struct row);
}

void totals_restart(struct totals *totals)
{
	for (int32_t cpu = 0; cpu < PTWHO_MAX_CPUS && totals->by == BY_CPU; cpu++) {
		if (totals->cpus[cpu])
			totals->cpus[cpu]->row = (struct row){ NOBODY, cpu, .is_left_out = true };
	}
	map_clear(&totals->rows);
}

void totals_done(struct totals *totals)
{
	for (int32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++)
		free(totals->cpus[cpu]);
	map_clear(&totals->rows);
}
