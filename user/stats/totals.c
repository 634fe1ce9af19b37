// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/totals.h"
#include "util/util.h"

struct row_key {
	uint64_t cr3, space_id, vm_id, vmcs, process_born, thread_born;
	int32_t pid, tid, vm_pid, vcpu, cpu;
	uint16_t where, flags;
};

static void drop_space(struct identity *who)
{
	who->cr3 = NO_ADDRESS;
	who->space_id = 0;
	who->flags &= ~IDENTITY_LAZY;
}

/* The row is then named for the process, not for one of its threads. */
static void drop_thread(struct identity *who)
{
	who->tid = NO_ID;
	who->thread_born = 0;
	if (*who->process_comm)
		memcpy(who->comm, who->process_comm, sizeof(who->comm));
}

static void drop_process(struct identity *who)
{
	drop_space(who);
	who->pid = who->tid = NO_ID;
	who->process_born = who->thread_born = 0;
	who->comm[0] = who->process_comm[0] = '\0';
	who->flags = 0;
}

static void drop_vm(struct identity *who)
{
	who->vm_id = 0;
	who->vm_pid = who->vcpu = NO_ID;
	who->vm[0] = '\0';
}

/* A VMCS stands for a vCPU that the sideband has not named. */
static void drop_vcpu(struct identity *who)
{
	who->vcpu = NO_ID;
	if (who->vm_id)
		who->vmcs = NO_ADDRESS;
}

static void narrow_host(enum grouping by, struct identity *who)
{
	bool named = who->pid != NO_ID;

	if (by == BY_VM || by == BY_VCPU) {
		drop_process(who);
		drop_vm(who);
		return;
	}
	if (named && (by != BY_SPACE || who->flags & IDENTITY_LAZY))
		drop_space(who);
	if (by != BY_THREAD && !(by == BY_LEAF && who->vm_id)) {
		drop_thread(who);
		drop_vm(who);
	}
}

static void narrow_guest(enum grouping by, struct identity *who)
{
	if (by == BY_VM || by == BY_VCPU)
		drop_process(who);
	if (by == BY_VM)
		drop_vcpu(who);
	if (by != BY_THREAD)
		drop_thread(who);
	if (by != BY_SPACE && who->pid != NO_ID)
		drop_space(who);
}

/* Keeps the fields that the grouping shows, and returns those that tell its rows apart. */
static struct row_key narrow(enum grouping by, struct identity *who)
{
	struct identity key;

	if (who->where == WHERE_GUEST)
		narrow_guest(by, who);
	else
		narrow_host(by, who);

	key = *who;
	/* An address space moves between its VM's vCPUs. A thread is one before its first entry. */
	if (key.where == WHERE_GUEST && (by == BY_SPACE || by == BY_PROCESS))
		drop_vcpu(&key);
	else if (key.where == WHERE_HOST && by == BY_THREAD)
		drop_vm(&key);
	return (struct row_key){
		key.cr3,
		key.space_id,
		key.vm_id,
		key.vm_id ? NO_ADDRESS : key.vmcs,
		key.process_born,
		key.thread_born,
		key.pid,
		key.tid,
		key.vm_pid,
		key.vcpu,
		NO_ID,
		key.where,
		key.flags & IDENTITY_NESTED,
	};
}

/* A row shows a vCPU only while all of its spans agree on it. */
static void update_identity(struct identity *shown, struct identity *news)
{
	if (news->where == WHERE_GUEST) {
		if (shown->vcpu != news->vcpu)
			news->vcpu = NO_ID;
		if (shown->vmcs != news->vmcs && !(news->flags & IDENTITY_NESTED))
			news->vmcs = NO_ADDRESS;
	} else if (shown->vm_id && !news->vm_id) {
		return;
	}
	/* A thread that has lost its mm no longer knows its process's name. */
	if (!*news->process_comm && *shown->process_comm && news->tid == NO_ID)
		return;
	*shown = *news;
}

static struct row *get_row(struct totals *totals, const struct row_key *key, struct identity *who)
{
	size_t count = map_count(&totals->rows);
	struct row *row = map_get(&totals->rows, key);

	if (!row)
		return NULL;
	if (map_count(&totals->rows) > count)
		*row = (struct row){ .who = *who, .cpu = key->cpu, .order = count };
	else
		update_identity(&row->who, who);
	return row;
}

static struct row *find_row(struct totals *totals, struct identity who)
{
	struct row_key key = narrow(totals->by, &who);

	return get_row(totals, &key, &who);
}

static struct row *find_served_row(struct totals *totals, struct identity who)
{
	struct row_key key;

	who.where = WHERE_GUEST;
	key = narrow(totals->by, &who);
	return map_find(&totals->rows, &key) ?: get_row(totals, &key, &who);
}

static struct remembered_row *remembered(struct totals *totals, uint64_t serial)
{
	return &totals->remembered[serial % REMEMBERED_ROWS];
}

static struct row **served_row(struct totals *totals, uint64_t serial)
{
	return &totals->served[serial % REMEMBERED_ROWS];
}

static bool counts_service(const struct totals *totals)
{
	return totals->by == BY_VM || totals->by == BY_VCPU;
}

static int remember(struct totals *totals, const struct identity *who)
{
	bool serves = who->where == WHERE_HOST && who->vm_id && counts_service(totals);
	struct row *row = find_row(totals, *who);
	struct row *served = serves ? find_served_row(totals, *who) : NULL;

	if (!row || (serves && !served))
		return -ENOMEM;
	/* The thread's first span comes before the vCPU's, and has no VMCS to agree on. */
	if (who->where == WHERE_GUEST && totals->by == BY_VCPU && !row->switches)
		row->who.vmcs = who->vmcs;
	*remembered(totals, who->serial) = (struct remembered_row){ who->serial, row };
	*served_row(totals, who->serial) = served;
	return 0;
}

static inline void add_to_row(struct row *row, const struct span *span)
{
	row->time += span->end - span->start;
	row->user_time += span->user_time;
	row->bytes += span->bytes;
}

static int add_span(struct listener *listener, const struct span *span)
{
	struct totals *totals = container_of(listener, struct totals, listener);
	uint64_t serial = span->who->serial;
	const struct remembered_row *known = remembered(totals, serial);
	struct row **last = &totals->last_rows[span->cpu], **served = served_row(totals, serial);

	if (span->who->where == WHERE_UNKNOWN)
		return 0;
	if (known->serial != serial && remember(totals, span->who))
		return -ENOMEM;
	add_to_row(known->row, span);
	known->row->switches += known->row != *last;
	*last = known->row;
	if (*served)
		(*served)->host_time += span->end - span->start;
	return 0;
}

static ALWAYS_INLINE int add_stretches(struct totals *totals, struct span_run run, bool service)
{
	struct row *last = totals->last_rows[run.cpu];
	const struct step *step = run.steps;

	for (size_t i = 0; i < run.count; i++, step++) {
		size_t tenant = run.tenants[i];
		uint64_t serial = run.first_serial + tenant / 2, time;
		const struct remembered_row *known = remembered(totals, serial);
		struct row *row;

		if (unlikely(known->serial != serial) && remember(totals, run_identity(&run, i)))
			return -ENOMEM;
		row = known->row;
		time = step[1].time - step->time;
		row->time += time;
		row->bytes += step[1].offset - step->offset;
		row->user_time += time * (tenant & TENANT_USER);
		row->switches += row != last;
		last = row;
		if (service && *served_row(totals, serial))
			(*served_row(totals, serial))->host_time += time;
	}
	totals->last_rows[run.cpu] = last;
	return 0;
}

static int add_run(struct listener *listener, const struct span_run *run)
{
	struct totals *totals = container_of(listener, struct totals, listener);

	return counts_service(totals) ? add_stretches(totals, *run, true) :
					add_stretches(totals, *run, false);
}

/* Here a switch is any change of context. */
static int add_span_by_cpu(struct listener *listener, const struct span *span)
{
	struct totals *totals = container_of(listener, struct totals, listener);
	struct row *row = totals->last_rows[span->cpu];
	struct row_context context = { span->who->cr3, span->who->vmcs, span->who->tid,
				       span->who->where };
	uint64_t time = span->end - span->start;

	if (!row) {
		row = get_row(totals, &(struct row_key){ .cpu = (int32_t)span->cpu }, &NOBODY);
		if (!row)
			return -ENOMEM;
		totals->last_rows[span->cpu] = row;
	}
	if (span->who->where == WHERE_UNKNOWN) {
		row->unattributed += time;
		return 0;
	}

	add_to_row(row, span);
	if (span->who->where == WHERE_GUEST)
		row->guest_time += time;
	else if (span->who->flags & IDENTITY_IDLE)
		row->idle_time += time;
	else
		row->host_time += time;
	row->switches += memcmp(&row->context, &context, sizeof(context)) != 0;
	row->context = context;
	return 0;
}

static int compare_rows(const void *left, const void *right)
{
	const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;

	if (a->cpu != b->cpu)
		return a->cpu - b->cpu;
	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	return a->order < b->order ? -1 : 1;
}

struct row **totals_sorted(const struct totals *totals, size_t *ret_count)
{
	return map_sorted(&totals->rows, compare_rows, ret_count);
}

void totals_init(struct totals *totals, enum grouping by)
{
	memset(totals, 0, sizeof(*totals));
	totals->listener.span = by == BY_CPU ? add_span_by_cpu : add_span;
	totals->listener.run = by == BY_CPU ? NULL : add_run;
	totals->by = by;
	totals->rows = MAP_OF(struct row_key, struct row);
}

void totals_restart(struct totals *totals)
{
	uint64_t order = 0;
	struct row *row;

	for (size_t cpu = 0; cpu < ARRAY_SIZE(totals->last_rows); cpu++) {
		if (totals->last_rows[cpu])
			totals->last_rows[cpu]->order = UINT64_MAX;
	}
	map_for_each(&totals->rows, row) {
		if (row->order == UINT64_MAX)
			*row = (struct row){ row->who, row->cpu, .context = row->context,
					     .order = order++ };
		else
			map_remove(&totals->rows, row);
	}
	memset(totals->remembered, 0, sizeof(totals->remembered));
}

void totals_done(struct totals *totals)
{
	map_clear(&totals->rows);
}
