// SPDX-License-Identifier: MIT
/* Adds, compares and filters views. viewer.c makes them. */
#include <errno.h>
#include <stdlib.h>

#include "stats/label.h"
#include "stats/view.h"
#include "util/map.h"

#define RETURN_ORDER(a, b)                         \
	do {                                       \
		if ((a) != (b))                    \
			return (a) < (b) ? -1 : 1; \
	} while (0)

int view_row_compare(const struct view_row *a, const struct view_row *b)
{
	const struct identity *x = &a->who, *y = &b->who;

	RETURN_ORDER(a->kind, b->kind);
	RETURN_ORDER(x->vm_id, y->vm_id);
	if (!x->vm_id)
		RETURN_ORDER(x->vmcs, y->vmcs);
	if (a->kind == VIEW_VCPU)
		RETURN_ORDER(x->vcpu, y->vcpu);
	RETURN_ORDER(x->pid, y->pid);
	RETURN_ORDER(x->process_born, y->process_born);
	RETURN_ORDER(x->cr3, y->cr3);
	RETURN_ORDER(x->space_id, y->space_id);
	RETURN_ORDER(x->flags & IDENTITY_NESTED, y->flags & IDENTITY_NESTED);
	return 0;
}

void view_row_add(struct view_row *sum, const struct view_row *next)
{
	sum->time += next->time;
	sum->switches += next->switches;
	sum->host_time += next->host_time;
	sum->exits += next->exits;
	sum->steal += next->steal;
	if (*next->who.comm || !*sum->who.comm)
		sum->who = next->who;
}

void view_cpu_add(struct view_cpu *sum, const struct view_cpu *next)
{
	sum->guest += next->guest;
	sum->host += next->host;
	sum->idle += next->idle;
	sum->lost += next->lost;
	sum->switches += next->switches;
}

void view_sums_add(struct view_sums *sum, const struct view_sums *next)
{
	if (sum->start == sum->end)
		sum->start = next->start;
	sum->end = next->end;
	sum->total += next->total;
	sum->bytes += next->bytes;
	for (int cause = 0; cause < PTWHO_GAP_CAUSES; cause++)
		sum->lost[cause] += next->lost[cause];
}

static size_t merge_rows(struct view_row *to, const struct view *a, const struct view *b)
{
	size_t count = 0;

	for (size_t i = 0, j = 0; i < a->row_count || j < b->row_count; count++) {
		int order = i == a->row_count ? 1 : -1;

		if (i < a->row_count && j < b->row_count)
			order = view_row_compare(&a->rows[i], &b->rows[j]);
		to[count] = order > 0 ? b->rows[j++] : a->rows[i++];
		if (!order)
			view_row_add(&to[count], &b->rows[j++]);
	}
	return count;
}

static size_t merge_cpus(struct view_cpu *to, const struct view *a, const struct view *b)
{
	size_t count = 0;

	for (size_t i = 0, j = 0; i < a->cpu_count || j < b->cpu_count; count++) {
		struct view_cpu *cpu = &to[count];

		if (j == b->cpu_count || (i < a->cpu_count && a->cpus[i].cpu <= b->cpus[j].cpu))
			*cpu = a->cpus[i++];
		else
			*cpu = (struct view_cpu){ .cpu = b->cpus[j].cpu };
		if (j < b->cpu_count && b->cpus[j].cpu == cpu->cpu)
			view_cpu_add(cpu, &b->cpus[j++]);
	}
	return count;
}

int view_add(struct view *sum, const struct view *next)
{
	struct view both = {
		.host = next->host,
		.sums = sum->sums,
		.cpus = calloc(sum->cpu_count + next->cpu_count + 1, sizeof(*both.cpus)),
		.rows = calloc(sum->row_count + next->row_count + 1, sizeof(*both.rows)),
	};

	if (!both.cpus || !both.rows) {
		view_done(&both);
		return -ENOMEM;
	}
	both.cpu_count = merge_cpus(both.cpus, sum, next);
	both.row_count = merge_rows(both.rows, sum, next);
	view_sums_add(&both.sums, &next->sums);
	view_done(sum);
	*sum = both;
	return 0;
}

static bool is_selected(const struct view_row *row, const struct selection *selection,
			const struct map *vms)
{
	uint64_t key = vm_key(&row->who);

	if (row->kind == VIEW_VM || row->kind == VIEW_VCPU)
		return map_find(vms, &key) || (!selection->pids.count && !selection->comms.count &&
					       selection_has_vm(&selection->vms, &row->who));
	return row->who.flags & IDENTITY_IDLE || selection_has_identity(selection, &row->who);
}

int view_select(struct view *view, const struct selection *selection)
{
	struct map vms = MAP_OF(uint64_t, bool);
	size_t kept = 0;
	int err = 0;

	if (!selection_names_someone(selection))
		return 0;
	for (size_t i = 0; i < view->row_count && !err; i++) {
		const struct view_row *row = &view->rows[i];
		uint64_t key = vm_key(&row->who);

		if (row->kind == VIEW_GUEST_PROCESS && is_selected(row, selection, &vms) &&
		    !map_get(&vms, &key))
			err = -ENOMEM;
	}
	for (size_t i = 0; i < view->row_count; i++) {
		if (is_selected(&view->rows[i], selection, &vms))
			view->rows[kept++] = view->rows[i];
	}
	view->row_count = kept;
	map_clear(&vms);
	return err;
}

void view_done(struct view *view)
{
	free(view->cpus);
	free(view->rows);
	*view = (struct view){};
}
