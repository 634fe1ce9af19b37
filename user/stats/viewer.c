// SPDX-License-Identifier: MIT
/* Makes views from the listeners that `report` uses, so that the two cannot disagree. */
#include <errno.h>
#include <stdlib.h>

#include "stats/losses.h"
#include "stats/stalls.h"
#include "stats/totals.h"
#include "stats/vcpu_waits.h"
#include "stats/view.h"
#include "util/array.h"
#include "util/text.h"
#include "util/util.h"

/* Of a vCPU, of a VMM's thread, or with both NO_ID, of a VM. */
struct part_key {
	uint64_t vm_id;
	int32_t vcpu, tid;
};

struct memo {
	uint64_t time, exits;
};

struct viewer {
	struct analysis *analysis;
	struct totals cpus, vcpus, processes;
	struct losses losses;
	struct vcpu_waits waits;
	struct stalls finder;
	struct listener listener; /* for exits, cgroups and the VMMs' threads */
	struct map parts;	  /* of struct view_row: what .listener and .finder have counted */
	struct map cgroups;	  /* of struct view_cgroup */
	uint64_t taken_until;	  /* 0 before the first span */

	struct view view; /* in the making */
	size_t row_capacity, hold_capacity, stall_capacity;
	uint64_t longest[VIEW_WORST_STALLS]; /* the lengths of its worst stalls, in that order */

	/* For each stall that .finder is still to give us, whether .hook wants it too. */
	struct stall_hook *hook;
	bool *is_hooked;
	size_t wanted, found, wanted_capacity;
	int error; /* of wants_stall(), which cannot return one */
};

static struct view_row *get_part(struct viewer *viewer, enum view_kind kind,
				 const struct identity *who)
{
	struct part_key key = { who->vm_id, kind == VIEW_VCPU ? who->vcpu : NO_ID,
				kind == VIEW_VMM_THREAD ? who->tid : NO_ID };
	struct view_row *row = map_get(&viewer->parts, &key);

	if (!row || *row->who.vm)
		return row;
	row->kind = kind;
	row->who = kind == VIEW_VMM_THREAD ? *who : identity_of_vcpu(who);
	row->who.vcpu = key.vcpu;
	row->who.cr3 = NO_ADDRESS;
	row->who.space_id = 0;
	return row;
}

static struct view_cgroup *get_cgroup(struct viewer *viewer, uint32_t number)
{
	struct view_cgroup *cgroup = map_get(&viewer->cgroups, &number);
	const char *path;

	if (!cgroup || cgroup->number == number)
		return cgroup;
	cgroup->number = number;
	path = cgroups_path(analysis_cgroups(viewer->analysis), number) ?: "";
	text_copy(cgroup->path, sizeof(cgroup->path), path, strlen(path));
	return cgroup;
}

static int add_spans(struct listener *listener, const struct span *spans, size_t count)
{
	for (const struct span *span = spans; span < spans + count; span++) {
		struct memo *memo = listener_memo(listener, span->who);

		memo->time += span->end - span->start;
	}
	return 0;
}

static void add_exits(struct listener *listener, const struct identity *vcpu, uint64_t count)
{
	struct memo *memo = listener_memo(listener, vcpu);

	memo->exits += count;
}

static int add_time(struct viewer *viewer, const struct identity *who, uint64_t time)
{
	struct view_cgroup *cgroup = get_cgroup(viewer, who->host_cgroup);
	struct view_row *thread, *vm;

	if (!cgroup)
		return -ENOMEM;
	cgroup->time += time;
	cgroup->guest_time += who->where == WHERE_GUEST ? time : 0;
	if (!is_vmm_thread(who))
		return 0;
	thread = get_part(viewer, VIEW_VMM_THREAD, who);
	vm = get_part(viewer, VIEW_VM, who);
	if (!thread || !vm)
		return -ENOMEM;
	thread->time += time;
	vm->vmm_time += time;
	return 0;
}

static int collect(struct listener *listener, const struct identity *who, void *sums)
{
	struct viewer *viewer = container_of(listener, struct viewer, listener);
	bool is_idle = who->where == WHERE_HOST && who->flags & IDENTITY_IDLE;
	const struct memo *memo = sums;

	if (memo->exits) {
		struct view_row *vcpu = get_part(viewer, VIEW_VCPU, who);

		if (!vcpu)
			return -ENOMEM;
		vcpu->exits += memo->exits;
	}
	if (!memo->time || is_idle || who->where == WHERE_UNKNOWN)
		return 0;
	return add_time(viewer, who, memo->time);
}

/* Returns whether it is among the longest so far. */
static bool rank_stall(struct viewer *viewer, uint64_t length)
{
	size_t at = VIEW_WORST_STALLS - 1;

	if (length <= viewer->longest[at])
		return false;
	for (; at && viewer->longest[at - 1] < length; at--)
		viewer->longest[at] = viewer->longest[at - 1];
	viewer->longest[at] = length;
	return true;
}

/* Returns whether the view may have to keep it. */
static bool count_stall(struct viewer *viewer, const struct identity *who, uint64_t length)
{
	struct view_row *vcpu = get_part(viewer, VIEW_VCPU, who), *vm;
	bool is_longest = rank_stall(viewer, length);
	int bucket = 0;

	if (!vcpu) {
		viewer->error = -ENOMEM;
		return false;
	}
	while (length > stall_bucket_bounds[bucket])
		bucket++;
	vcpu->stalls[bucket]++;
	vcpu->stall_time += length;
	if (length <= vcpu->worst_stall)
		return is_longest;
	vcpu->worst_stall = length;
	vm = get_part(viewer, VIEW_VM, who);
	if (!vm)
		viewer->error = -ENOMEM;
	if (!vm || length <= vm->worst_stall)
		return is_longest;
	vm->worst_stall = length;
	return true;
}

/* Finding the holders of a stall is the costly part, and a busy host has many thousands a second.
 */
static bool wants_stall(struct stalls *finder, const struct identity *vcpu, uint64_t start,
			uint64_t end)
{
	struct viewer *viewer = container_of(finder, struct viewer, finder);
	bool is_hooked = viewer->hook && viewer->hook->wants(viewer->hook, vcpu, start, end);

	if (!count_stall(viewer, vcpu, end - start) && !is_hooked)
		return false;
	if (array_reserve(&viewer->is_hooked, &viewer->wanted_capacity, viewer->wanted + 1)) {
		viewer->error = -ENOMEM;
		return false;
	}
	viewer->is_hooked[viewer->wanted++] = is_hooked;
	return true;
}

static int keep_stall(struct stalls *finder, const struct stall *stall)
{
	struct viewer *viewer = container_of(finder, struct viewer, finder);
	bool is_hooked = viewer->is_hooked[viewer->found++];
	struct view *view = &viewer->view;

	if (viewer->found == viewer->wanted)
		viewer->found = viewer->wanted = 0;
	if (view->stall_count == viewer->stall_capacity &&
	    (view_trim_stalls(view) ||
	     array_reserve(&view->stalls, &viewer->stall_capacity, 2 * view->stall_count + 1)))
		return -ENOMEM;
	view->stalls[view->stall_count++] = *stall;
	return is_hooked ? viewer->hook->found(viewer->hook, stall) : 0;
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

static int append(struct viewer *viewer, const struct view_row *row)
{
	struct view *view = &viewer->view;

	if (array_reserve(&view->rows, &viewer->row_capacity, view->row_count + 1))
		return -ENOMEM;
	view->rows[view->row_count++] = *row;
	return 0;
}

static int take_rows(struct viewer *viewer, const struct totals *totals, enum view_kind kind)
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
		if (row->who.where == WHERE_HOST && !(row->who.flags & IDENTITY_IDLE))
			viewer->view.sums.host_switches += row->switches;
		if (!err && (row->time || row->switches || row->host_time))
			err = append(viewer, &taken);
	}
	return err;
}

/* Adds it twice: for the vCPU, and for view_fold() to sum over the VM. */
static int add_hold(struct viewer *viewer, const struct vcpu_wait *wait, uint32_t quota,
		    const struct identity *holder, uint64_t time)
{
	struct view_hold hold = { wait->vcpu.vm_id, wait->vcpu.vcpu, quota, time, *holder };
	struct view *view = &viewer->view;

	if (array_reserve(&view->holds, &viewer->hold_capacity, view->hold_count + 2))
		return -ENOMEM;
	view->holds[view->hold_count++] = hold;
	hold.vcpu = NO_ID;
	if (holder->vm_id) {
		hold.holder = identity_of_vcpu(holder);
		hold.holder.vcpu = NO_ID;
	}
	view->holds[view->hold_count++] = hold;
	return 0;
}

static int take_wait(struct viewer *viewer, struct vcpu_wait *wait)
{
	struct view_row *vcpu = get_part(viewer, VIEW_VCPU, &wait->vcpu);
	int err = vcpu ? holders_complete(&wait->holders, wait->steal - wait->throttled) : -ENOMEM;
	const struct quota_time *quota;
	const struct holder *holder;

	if (err)
		return err;
	vcpu->steal = wait->steal;
	vcpu->throttled = wait->throttled;
	map_for_each(&wait->holders, holder)
		err = err ?: add_hold(viewer, wait, 0, holder->who, holder->time);
	map_for_each(&wait->quotas, quota) {
		struct view_cgroup *cgroup = get_cgroup(viewer, quota->cgroup);

		if (!cgroup)
			return -ENOMEM;
		cgroup->throttled += quota->time;
		err = err ?: add_hold(viewer, wait, quota->cgroup, &unknown_holder, quota->time);
	}
	return err;
}

static int take_parts(struct viewer *viewer)
{
	int err = vcpu_states_cut(&viewer->waits.states);
	const struct view_row *part;
	struct vcpu_wait *wait;

	map_for_each(&viewer->waits.vcpus, wait) {
		if (!err && wait->steal)
			err = take_wait(viewer, wait);
	}
	map_for_each(&viewer->parts, part)
		err = err ?: append(viewer, part);
	return err;
}

/* Each vCPU's row again, for view_fold() to sum: that spares a listener a look-up for each span. */
static int add_vm_rows(struct viewer *viewer)
{
	int err = 0;

	for (size_t i = 0, count = viewer->view.row_count; i < count && !err; i++) {
		struct view_row vm = viewer->view.rows[i];

		if (vm.kind != VIEW_VCPU)
			continue;
		vm.kind = VIEW_VM;
		vm.who.vcpu = NO_ID;
		vm.who.vmcs = vm.who.vm_id ? NO_ADDRESS : vm.who.vmcs;
		err = append(viewer, &vm);
	}
	return err;
}

static bool mention_cgroups(struct viewer *viewer, const struct identity *who)
{
	return (!who->cgroup || get_cgroup(viewer, who->cgroup)) &&
	       (!who->host_cgroup || get_cgroup(viewer, who->host_cgroup));
}

static int take_cgroups(struct viewer *viewer)
{
	struct view *view = &viewer->view;
	const struct view_cgroup *cgroup;
	bool ok = true;

	for (size_t i = 0; i < view->row_count; i++)
		ok &= mention_cgroups(viewer, &view->rows[i].who);
	for (size_t i = 0; i < view->hold_count; i++)
		ok &= mention_cgroups(viewer, &view->holds[i].holder);
	for (size_t i = 0; i < view->stall_count; i++) {
		ok &= mention_cgroups(viewer, &view->stalls[i].who);
		for (size_t j = 0; j < view->stalls[i].holder_count; j++)
			ok &= mention_cgroups(viewer, &view->stalls[i].holders[j].who);
	}
	view->cgroups = calloc(map_count(&viewer->cgroups) + 1, sizeof(*view->cgroups));
	if (!ok || !view->cgroups)
		return -ENOMEM;
	map_for_each(&viewer->cgroups, cgroup)
		view->cgroups[view->cgroup_count++] = *cgroup;
	return 0;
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

static int make_view(struct viewer *viewer)
{
	struct view *view = &viewer->view;
	int err = analysis_cut(viewer->analysis) ?: stalls_finish(&viewer->finder);

	err = err ?: viewer->error;
	err = err ?: view_trim_stalls(view);
	err = err ?: take_cpus(&viewer->cpus, view);
	err = err ?: take_rows(viewer, &viewer->vcpus, VIEW_VCPU);
	err = err ?: take_rows(viewer, &viewer->processes, VIEW_GUEST_PROCESS);
	err = err ?: take_parts(viewer);
	err = err ?: add_vm_rows(viewer);
	err = err ?: take_cgroups(viewer);
	if (err)
		return err;
	view->host = *analysis_host(viewer->analysis);
	view_fold(view);
	take_sums(viewer, &view->sums);
	return vcpu_waits_restart(&viewer->waits);
}

int viewer_take(struct viewer *viewer, struct view *ret)
{
	int err = make_view(viewer);

	if (err)
		view_done(&viewer->view);
	else
		*ret = viewer->view;
	viewer->view = (struct view){};
	viewer->row_capacity = viewer->hold_capacity = viewer->stall_capacity = 0;
	memset(viewer->longest, 0, sizeof(viewer->longest));
	totals_restart(&viewer->cpus);
	totals_restart(&viewer->vcpus);
	totals_restart(&viewer->processes);
	map_clear(&viewer->parts);
	map_clear(&viewer->cgroups);
	analysis_forget_cgroups(viewer->analysis);
	return err;
}

int viewer_finish(struct viewer *viewer)
{
	return vcpu_states_finish(&viewer->waits.states);
}

void viewer_hook_stalls(struct viewer *viewer, struct stall_hook *hook)
{
	viewer->hook = hook;
}

static void add_totals(struct viewer *viewer, struct totals *totals, enum grouping by)
{
	totals_init(totals, by);
	analysis_listen(viewer->analysis, &totals->listener);
}

int viewer_new(struct analysis *analysis, struct viewer **ret)
{
	static const struct selection everything;
	struct viewer *viewer = calloc(1, sizeof(*viewer));

	if (!viewer)
		return -ENOMEM;
	viewer->analysis = analysis;
	add_totals(viewer, &viewer->cpus, BY_CPU);
	add_totals(viewer, &viewer->vcpus, BY_VCPU);
	add_totals(viewer, &viewer->processes, BY_PROCESS);
	losses_init(&viewer->losses);
	analysis_listen(analysis, &viewer->losses.listener);
	vcpu_waits_init(&viewer->waits, analysis, &everything);
	viewer->waits.states.scheduled = NULL; /* a view has no histogram of single waits */
	stalls_init(&viewer->finder, &viewer->waits.states);
	viewer->finder.wants = wants_stall;
	viewer->finder.found = keep_stall;
	viewer->listener = (struct listener){ .spans = add_spans,
					      .exits = add_exits,
					      .collect = collect,
					      .memo_bytes = sizeof(struct memo),
					      .sums = true };
	analysis_listen(analysis, &viewer->listener);
	viewer->parts = MAP_OF(struct part_key, struct view_row);
	viewer->cgroups = MAP_OF(uint32_t, struct view_cgroup);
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
	stalls_done(&viewer->finder);
	vcpu_waits_done(&viewer->waits);
	map_clear(&viewer->parts);
	map_clear(&viewer->cgroups);
	view_done(&viewer->view);
	free(viewer->is_hooked);
	free(viewer);
}
