// SPDX-License-Identifier: MIT
/* Makes views from the listeners that `report` uses, so that the two cannot disagree. */
#include <errno.h>
#include <stdlib.h>

#include "attrib/vcpu_states.h"
#include "stats/losses.h"
#include "stats/totals.h"
#include "stats/view.h"
#include "util/array.h"
#include "util/util.h"

struct vcpu_key {
	uint64_t vm_id;
	int64_t vcpu;
};

struct viewer {
	struct analysis *analysis;
	struct totals cpus, vcpus, processes;
	struct losses losses;
	struct vcpu_states states;
	struct listener exits;
	struct map interruptions; /* each vCPU's exits and steal, as a struct view_row */
	uint64_t taken_until;	  /* 0 before the first span */
};

static struct view_row *get_interruptions(struct viewer *viewer, const struct identity *who)
{
	struct vcpu_key key = { who->vm_id, who->vcpu };
	struct view_row *row = map_get(&viewer->interruptions, &key);

	if (row && !*row->who.vm)
		row->who = identity_of_vcpu(who);
	if (row)
		row->kind = VIEW_VCPU;
	return row;
}

static int add_steal(struct vcpu_states *states, const struct vcpu_interval *interval)
{
	struct view_row *row;

	if (interval->state != PTWHO_RUN_READY)
		return 0;
	row = get_interruptions(container_of(states, struct viewer, states), interval->vcpu);
	if (!row)
		return -ENOMEM;
	row->steal += interval->end - interval->start;
	return 0;
}

static void add_exits(struct listener *listener, const struct identity *vcpu, uint64_t count)
{
	uint64_t *exits = listener_memo(listener, vcpu);

	*exits += count;
}

static int collect_exits(struct listener *listener, const struct identity *vcpu, void *memo)
{
	const uint64_t *exits = memo;
	struct view_row *row =
		get_interruptions(container_of(listener, struct viewer, exits), vcpu);

	if (!row)
		return -ENOMEM;
	row->exits += *exits;
	return 0;
}

static int take_cpus(const struct totals *totals, struct view *view)
{
	const struct row *row;

	view->cpus = calloc(map_count(&totals->rows) + 1, sizeof(*view->cpus));
	if (!view->cpus)
		return -ENOMEM;
	map_for_each(&totals->rows, row) {
		view->cpus[view->cpu_count++] = (struct view_cpu){
			row->guest_time,   row->host_time, row->idle_time,
			row->unattributed, row->switches,  row->cpu,
		};
	}
	return 0;
}

static int append(struct view *view, const struct view_row *row)
{
	if (array_reserve(&view->rows, &view->row_capacity, view->row_count + 1))
		return -ENOMEM;
	view->rows[view->row_count++] = *row;
	return 0;
}

static int take_rows(const struct totals *totals, enum view_kind kind, struct view *view)
{
	const struct row *row;
	int err = 0;

	map_for_each(&totals->rows, row) {
		struct view_row taken = { row->who, kind, row->time, row->switches,
					  row->host_time };

		if (row->who.where == WHERE_HOST && kind != VIEW_GUEST_PROCESS)
			continue;
		if (row->who.where == WHERE_HOST)
			taken.kind = VIEW_HOST_PROCESS;
		if (!err && (row->time || row->switches || row->host_time))
			err = append(view, &taken);
	}
	return err;
}

static int take_interruptions(struct viewer *viewer, struct view *view)
{
	const struct view_row *vcpu;
	int err = vcpu_states_cut(&viewer->states);

	map_for_each(&viewer->interruptions, vcpu)
		err = err ?: append(view, vcpu);
	map_clear(&viewer->interruptions);
	return err;
}

/* Each vCPU's row again, for fold_rows() to sum: that spares a listener a look-up for each span. */
static int add_vm_rows(struct view *view)
{
	int err = 0;

	for (size_t i = 0, count = view->row_count; i < count && !err; i++) {
		struct view_row vm = view->rows[i];

		if (vm.kind != VIEW_VCPU)
			continue;
		vm.kind = VIEW_VM;
		vm.who.vcpu = NO_ID;
		vm.who.vmcs = vm.who.vm_id ? NO_ADDRESS : vm.who.vmcs;
		err = append(view, &vm);
	}
	return err;
}

/* Of one identity's rows, the last gives the name. One with spans has the latest of those. */
static int compare_rows(const void *left, const void *right)
{
	const struct view_row *a = left, *b = right;
	int order = view_row_compare(a, b) ?: (a->time > 0) - (b->time > 0);

	return order ?: strcmp(a->who.vm, b->who.vm);
}

/* Sorts the rows, and joins those of one identity. */
static void fold_rows(struct view *view)
{
	size_t count = 0;

	if (view->row_count)
		qsort(view->rows, view->row_count, sizeof(*view->rows), compare_rows);
	for (size_t i = 0; i < view->row_count; i++) {
		if (count && !view_row_compare(&view->rows[count - 1], &view->rows[i]))
			view_row_add(&view->rows[count - 1], &view->rows[i]);
		else
			view->rows[count++] = view->rows[i];
	}
	view->row_count = count;
}

static void take_sums(struct viewer *viewer, struct view_sums *sums)
{
	struct losses *losses = &viewer->losses;

	sums->start = viewer->taken_until ?: losses->start;
	sums->end = viewer->taken_until = max_u64(sums->start, losses->end);
	sums->total = losses->total;
	sums->bytes = losses->bytes;
	for (int cause = 0; cause < PTWHO_GAP_CAUSES; cause++)
		sums->lost[cause] = losses->by_cause[cause].time;
	losses_restart(losses);
}

int viewer_take(struct viewer *viewer, struct view *ret)
{
	struct view view = { .host = *analysis_host(viewer->analysis) };
	int err = analysis_cut(viewer->analysis) ?: take_cpus(&viewer->cpus, &view);

	err = err ?: take_rows(&viewer->vcpus, VIEW_VCPU, &view);
	err = err ?: take_rows(&viewer->processes, VIEW_GUEST_PROCESS, &view);
	err = err ?: take_interruptions(viewer, &view);
	err = err ?: add_vm_rows(&view);
	if (err) {
		view_done(&view);
		return err;
	}
	fold_rows(&view);
	take_sums(viewer, &view.sums);
	totals_restart(&viewer->cpus);
	totals_restart(&viewer->vcpus);
	totals_restart(&viewer->processes);
	*ret = view;
	return 0;
}

static void add_totals(struct viewer *viewer, struct totals *totals, enum grouping by)
{
	totals_init(totals, by);
	analysis_listen(viewer->analysis, &totals->listener);
}

int viewer_new(struct analysis *analysis, struct viewer **ret)
{
	struct viewer *viewer = calloc(1, sizeof(*viewer));

	if (!viewer)
		return -ENOMEM;
	viewer->analysis = analysis;
	add_totals(viewer, &viewer->cpus, BY_CPU);
	add_totals(viewer, &viewer->vcpus, BY_VCPU);
	add_totals(viewer, &viewer->processes, BY_PROCESS);
	losses_init(&viewer->losses);
	analysis_listen(analysis, &viewer->losses.listener);
	vcpu_states_init(&viewer->states, analysis);
	viewer->states.interval = add_steal;
	viewer->exits = (struct listener){ .exits = add_exits,
					   .collect = collect_exits,
					   .memo_bytes = sizeof(uint64_t),
					   .sums = true };
	analysis_listen(analysis, &viewer->exits);
	viewer->interruptions = MAP_OF(struct vcpu_key, struct view_row);
	*ret = viewer;
	return 0;
}

void viewer_free(struct viewer *viewer)
{
	if (!viewer)
		return;
	totals_done(&viewer->cpus);
	totals_done(&viewer->vcpus);
	totals_done(&viewer->processes);
	vcpu_states_done(&viewer->states);
	map_clear(&viewer->interruptions);
	free(viewer);
}
