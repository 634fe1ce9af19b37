// SPDX-License-Identifier: MIT
/* Adds, compares and filters views. viewer.c makes them. */
#include <errno.h>
#include <stdlib.h>

#include "stats/label.h"
#include "stats/view.h"
#include "util/map.h"
#include "util/util.h"

#define RETURN_ORDER(a, b)                         \
	do {                                       \
		if ((a) != (b))                    \
			return (a) < (b) ? -1 : 1; \
	} while (0)

const uint64_t stall_bucket_bounds[STALL_BUCKETS] = {
	1 * NSEC_PER_MSEC,  5 * NSEC_PER_MSEC,	 10 * NSEC_PER_MSEC,  25 * NSEC_PER_MSEC,
	50 * NSEC_PER_MSEC, 100 * NSEC_PER_MSEC, 250 * NSEC_PER_MSEC, 1 * NSEC_PER_SEC,
	5 * NSEC_PER_SEC,   UINT64_MAX,
};

/* How to sum one of a view's sorted arrays. */
struct item_type {
	size_t size;
	int (*compare)(const void *a, const void *b);
	void (*add)(void *sum, const void *next);
};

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
	if (a->kind == VIEW_VMM_THREAD)
		RETURN_ORDER(x->tid, y->tid);
	RETURN_ORDER(x->cr3, y->cr3);
	RETURN_ORDER(x->space_id, y->space_id);
	RETURN_ORDER(x->flags & IDENTITY_NESTED, y->flags & IDENTITY_NESTED);
	RETURN_ORDER(x->flags & IDENTITY_IDLE, y->flags & IDENTITY_IDLE);
	return 0;
}

void view_row_add(struct view_row *sum, const struct view_row *next)
{
	uint8_t doubts = (sum->who.flags | next->who.flags) & IDENTITY_DOUBTS;

	sum->time += next->time;
	sum->switches += next->switches;
	sum->host_time += next->host_time;
	sum->exits += next->exits;
	sum->steal += next->steal;
	sum->throttled += next->throttled;
	sum->vmm_time += next->vmm_time;
	for (int i = 0; i < STALL_BUCKETS; i++)
		sum->stalls[i] += next->stalls[i];
	sum->stall_time += next->stall_time;
	sum->worst_stall = max_u64(sum->worst_stall, next->worst_stall);
	if (*next->who.comm || !*sum->who.comm)
		sum->who = next->who;
	sum->who.flags |= doubts;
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
	sum->host_switches += next->host_switches;
	for (int cause = 0; cause < PTWHO_GAP_CAUSES; cause++)
		sum->lost[cause] += next->lost[cause];
}

uint64_t view_row_stall_count(const struct view_row *row)
{
	uint64_t count = 0;

	for (int i = 0; i < STALL_BUCKETS; i++)
		count += row->stalls[i];
	return count;
}

static int compare_cpus(const void *left, const void *right)
{
	const struct view_cpu *a = left, *b = right;

	RETURN_ORDER(a->cpu, b->cpu);
	return 0;
}

static void add_cpu(void *sum, const void *next)
{
	view_cpu_add(sum, next);
}

static int compare_rows(const void *left, const void *right)
{
	return view_row_compare(left, right);
}

static void add_row(void *sum, const void *next)
{
	view_row_add(sum, next);
}

static int compare_waiters(const struct view_hold *a, const struct view_hold *b)
{
	RETURN_ORDER(a->vm_id, b->vm_id);
	RETURN_ORDER(a->vcpu, b->vcpu);
	return 0;
}

static int compare_holds(const void *left, const void *right)
{
	const struct view_hold *a = left, *b = right;
	const struct identity *x = &a->holder, *y = &b->holder;

	RETURN_ORDER(compare_waiters(a, b), 0);
	RETURN_ORDER(a->quota, b->quota);
	RETURN_ORDER(x->where, y->where);
	RETURN_ORDER(x->vm_id, y->vm_id);
	RETURN_ORDER(x->vcpu, y->vcpu);
	RETURN_ORDER(x->pid, y->pid);
	RETURN_ORDER(x->process_born, y->process_born);
	return 0;
}

static void add_hold(void *total, const void *part)
{
	const struct view_hold *next = part;
	struct view_hold *sum = total;

	sum->time += next->time;
	sum->holder = next->holder;
}

static int compare_cgroups(const void *left, const void *right)
{
	const struct view_cgroup *a = left, *b = right;

	RETURN_ORDER(a->number, b->number);
	return 0;
}

static void add_cgroup(void *total, const void *part)
{
	const struct view_cgroup *next = part;
	struct view_cgroup *sum = total;

	sum->time += next->time;
	sum->guest_time += next->guest_time;
	sum->throttled += next->throttled;
}

static int compare_stalls(const void *left, const void *right)
{
	const struct stall *a = left, *b = right;

	RETURN_ORDER(stall_length(b), stall_length(a));
	RETURN_ORDER(a->start, b->start);
	RETURN_ORDER(a->tid, b->tid);
	return 0;
}

/* A stall ends in one interval only, so there is never a second part of it. */
static void add_stall(void *sum, const void *next)
{
}

static const struct item_type cpu_type = { sizeof(struct view_cpu), compare_cpus, add_cpu };
static const struct item_type row_type = { sizeof(struct view_row), compare_rows, add_row };
static const struct item_type hold_type = { sizeof(struct view_hold), compare_holds, add_hold };
static const struct item_type stall_type = { sizeof(struct stall), compare_stalls, add_stall };
static const struct item_type cgroup_type = { sizeof(struct view_cgroup), compare_cgroups,
					      add_cgroup };

static struct view_cgroup *find_cgroup(const struct view *view, uint32_t number)
{
	struct view_cgroup key;

	key.number = number;
	if (!view->cgroup_count)
		return NULL;
	return bsearch(&key, view->cgroups, view->cgroup_count, sizeof(key), compare_cgroups);
}

const char *view_cgroup_path(const struct view *view, uint32_t number)
{
	const struct view_cgroup *cgroup = find_cgroup(view, number);

	return cgroup && *cgroup->path ? cgroup->path : NULL;
}

const struct view_hold *view_holds_of(const struct view *view, const struct view_row *row,
				      size_t *ret_count)
{
	struct view_hold key = { row->who.vm_id, row->who.vcpu };
	size_t first = 0, end = view->hold_count;

	while (first < end) {
		size_t middle = (first + end) / 2;

		if (compare_waiters(&view->holds[middle], &key) < 0)
			first = middle + 1;
		else
			end = middle;
	}
	while (end < view->hold_count && !compare_waiters(&view->holds[end], &key))
		end++;
	*ret_count = end - first;
	return *ret_count ? &view->holds[first] : NULL;
}

const struct stall *view_worst_stall(const struct view *view, uint64_t vm_id)
{
	for (size_t i = 0; i < view->stall_count; i++) {
		if (view->stalls[i].who.vm_id == vm_id)
			return &view->stalls[i];
	}
	return NULL;
}

/* Returns how many are left. @order may also rank the items that are equal for @type. */
static size_t fold(const struct item_type *type, char *items, size_t count,
		   int (*order)(const void *, const void *))
{
	char *last = items;

	if (!count)
		return 0;
	qsort(items, count, type->size, order);
	for (char *item = items + type->size; item < items + count * type->size;
	     item += type->size) {
		if (!type->compare(last, item))
			type->add(last, item);
		else
			memmove(last += type->size, item, type->size);
	}
	return (last - items) / type->size + 1;
}

/* Of one identity's rows, the last gives the name. One with spans has the latest of those. */
static int order_rows(const void *left, const void *right)
{
	const struct view_row *a = left, *b = right;

	RETURN_ORDER(view_row_compare(a, b), 0);
	RETURN_ORDER(a->time > 0, b->time > 0);
	return strcmp(a->who.vm, b->who.vm);
}

void view_fold(struct view *view)
{
	view->row_count = fold(&row_type, (char *)view->rows, view->row_count, order_rows);
	view->hold_count = fold(&hold_type, (char *)view->holds, view->hold_count, compare_holds);
	view->cgroup_count =
		fold(&cgroup_type, (char *)view->cgroups, view->cgroup_count, compare_cgroups);
}

int view_trim_stalls(struct view *view)
{
	struct map seen = MAP_OF(uint64_t, bool);
	size_t count = fold(&stall_type, (char *)view->stalls, view->stall_count, compare_stalls);
	int err = 0;

	view->stall_count = 0;
	for (size_t i = 0; i < count && !err; i++) {
		bool *has_worse = map_get(&seen, &view->stalls[i].who.vm_id);

		if (!has_worse) {
			err = -ENOMEM;
		} else if (i < VIEW_WORST_STALLS || !*has_worse) {
			view->stalls[view->stall_count++] = view->stalls[i];
			*has_worse = true;
		}
	}
	map_clear(&seen);
	return err;
}

/* Returns a new array, or NULL if memory ran out. */
static void *merge(const struct item_type *type, const void *a, size_t a_count, const void *b,
		   size_t b_count, size_t *ret_count)
{
	char *both = malloc((a_count + b_count + 1) * type->size);
	size_t count = 0;

	for (size_t i = 0, j = 0; both && (i < a_count || j < b_count); count++) {
		const char *x = i < a_count ? (const char *)a + i * type->size : NULL;
		const char *y = j < b_count ? (const char *)b + j * type->size : NULL;
		char *to = both + count * type->size;
		int order = i < a_count ? -1 : 1;

		if (i < a_count && j < b_count)
			order = type->compare(x, y);
		memcpy(to, order > 0 ? y : x, type->size);
		if (!order)
			type->add(to, y);
		i += order <= 0;
		j += order >= 0;
	}
	*ret_count = count;
	return both;
}

int view_add(struct view *sum, const struct view *next)
{
	struct view both = { .host = next->host, .sums = sum->sums };

	both.cpus = merge(&cpu_type, sum->cpus, sum->cpu_count, next->cpus, next->cpu_count,
			  &both.cpu_count);
	both.rows = merge(&row_type, sum->rows, sum->row_count, next->rows, next->row_count,
			  &both.row_count);
	both.holds = merge(&hold_type, sum->holds, sum->hold_count, next->holds, next->hold_count,
			   &both.hold_count);
	both.cgroups = merge(&cgroup_type, sum->cgroups, sum->cgroup_count, next->cgroups,
			     next->cgroup_count, &both.cgroup_count);
	both.stalls = merge(&stall_type, sum->stalls, sum->stall_count, next->stalls,
			    next->stall_count, &both.stall_count);
	if (!both.cpus || !both.rows || !both.holds || !both.cgroups || !both.stalls ||
	    view_trim_stalls(&both)) {
		view_done(&both);
		return -ENOMEM;
	}
	view_sums_add(&both.sums, &next->sums);
	view_done(sum);
	*sum = both;
	return 0;
}

/* A client has no table of cgroups but the view's, so selection_has_identity() cannot ask. */
static bool is_named(const struct view *view, const struct selection *selection,
		     const struct identity *who)
{
	const struct name_list *cgroups = &selection->cgroups;

	return selection_has_identity(selection, who) &&
	       (selection_has_cgroup(cgroups, view_cgroup_path(view, who->host_cgroup)) ||
		((who->where != WHERE_GUEST || selection->vms.count) &&
		 selection_has_cgroup(cgroups, view_cgroup_path(view, who->cgroup))));
}

static bool has_vm(const struct map *vms, uint64_t key)
{
	return map_find(vms, &key);
}

static void select_rows(struct view *view, const struct selection *selection, const struct map *vms)
{
	size_t kept = 0;

	for (size_t i = 0; i < view->row_count; i++) {
		const struct view_row *row = &view->rows[i];
		struct view_cgroup *cgroup = find_cgroup(view, row->who.host_cgroup);
		bool is_whole = row->kind != VIEW_GUEST_PROCESS && row->kind != VIEW_HOST_PROCESS;
		bool is_idle = row->kind == VIEW_HOST_PROCESS && row->who.flags & IDENTITY_IDLE;
		bool named = is_named(view, selection, &row->who);

		if (named && cgroup && !selection->cgroups.count)
			cgroup->is_left_out = false;
		if (is_whole ? has_vm(vms, vm_key(&row->who)) : named || is_idle)
			view->rows[kept++] = *row;
	}
	view->row_count = kept;
}

static void select_waits(struct view *view, const struct map *vms)
{
	size_t holds = 0, stalls = 0;

	for (size_t i = 0; i < view->hold_count; i++) {
		if (has_vm(vms, view->holds[i].vm_id))
			view->holds[holds++] = view->holds[i];
	}
	for (size_t i = 0; i < view->stall_count; i++) {
		if (has_vm(vms, view->stalls[i].who.vm_id))
			view->stalls[stalls++] = view->stalls[i];
	}
	view->hold_count = holds;
	view->stall_count = stalls;
}

int view_select(struct view *view, const struct selection *wanted)
{
	struct map vms = MAP_OF(uint64_t, bool);
	struct selection selection = *wanted;
	int err = 0;

	if (!selection_names_someone(wanted))
		return 0;
	selection.paths = NULL;
	for (size_t i = 0; i < view->row_count && !err; i++) {
		const struct identity *who = &view->rows[i].who;
		uint64_t key = vm_key(who);

		if (belongs_to_vm(who) && is_named(view, &selection, who) && !map_get(&vms, &key))
			err = -ENOMEM;
	}
	for (size_t i = 0; i < view->cgroup_count; i++) {
		view->cgroups[i].is_left_out =
			!selection.cgroups.count ||
			!selection_has_cgroup(&selection.cgroups, view->cgroups[i].path);
	}
	select_rows(view, &selection, &vms);
	select_waits(view, &vms);
	map_clear(&vms);
	return err;
}

void view_done(struct view *view)
{
	free(view->cpus);
	free(view->rows);
	free(view->holds);
	free(view->cgroups);
	free(view->stalls);
	*view = (struct view){};
}
