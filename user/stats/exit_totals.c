// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/exit_totals.h"
#include "util/util.h"

struct row_key {
	uint64_t vm_id, cr3, process_born;
	int32_t pid, reason;
	uint64_t flags;
};

static struct identity vm_of(const struct identity *who)
{
	struct identity vm = NOBODY;

	vm.where = WHERE_GUEST;
	vm.vm_id = who->vm_id;
	vm.vm_pid = who->vm_pid;
	memcpy(vm.vm, who->vm, sizeof(vm.vm));
	return vm;
}

/* A root stands for a process that has no name. */
static struct identity process_of(const struct identity *who)
{
	struct identity process = vm_of(who);

	process.flags = who->flags & IDENTITY_NESTED;
	process.cr3 = who->pid == NO_ID ? who->cr3 : NO_ADDRESS;
	process.pid = who->pid;
	process.process_born = who->process_born;
	memcpy(process.comm, who->comm, sizeof(process.comm));
	return process;
}

static struct exit_row *get_row(struct exit_totals *totals, const struct identity *whole,
				int32_t reason)
{
	struct identity who =
		totals->by_process && reason != REASON_DROPPED ? process_of(whole) : vm_of(whole);
	struct row_key key = { who.vm_id, who.cr3, who.process_born, who.pid, reason, who.flags };
	struct exit_row *row = map_get(&totals->rows, &key);

	if (row) {
		row->who = who;
		row->reason = reason;
		row->order = row->order ?: map_count(&totals->rows);
	}
	return row;
}

static bool is_selected(const struct exit_totals *totals, const struct vm_exit *exit)
{
	return selection_has_cpu(totals->selection, exit->cpu) &&
	       selection_has_time(totals->selection, exit->time) &&
	       selection_has_identity(totals->selection, exit->who);
}

static int add_count(struct exit_totals *totals, const struct identity *who, int32_t reason,
		     uint64_t count)
{
	struct exit_row *row = get_row(totals, who, reason);

	if (!row)
		return -ENOMEM;
	row->count += count;
	totals->count += count;
	return 0;
}

static int add_exit(struct vm_exits *exits, const struct vm_exit *exit)
{
	struct exit_totals *totals = container_of(exits, struct exit_totals, exits);

	if (!is_selected(totals, exit))
		return 0;
	totals->dropped += exit->dropped;
	if (exit->dropped && add_count(totals, exit->who, REASON_DROPPED, exit->dropped))
		return -ENOMEM;
	return add_count(totals, exit->who, exit->reason, 1);
}

static int add_time(struct vm_exits *exits, const struct vm_exit *exit)
{
	struct exit_totals *totals = container_of(exits, struct exit_totals, exits);
	struct exit_row *row;

	if (!is_selected(totals, exit))
		return 0;
	row = get_row(totals, exit->who, exit->reason);
	return row ? histogram_add(&row->times, exit->resumed - exit->time) : -ENOMEM;
}

static int compare_rows(const void *left, const void *right)
{
	const struct exit_row *a = *(struct exit_row *const *)left;
	const struct exit_row *b = *(struct exit_row *const *)right;

	if (a->count != b->count)
		return a->count > b->count ? -1 : 1;
	return a->order < b->order ? -1 : 1;
}

struct exit_row **exit_totals_sorted(const struct exit_totals *totals, size_t *ret_count)
{
	return map_sorted(&totals->rows, compare_rows, ret_count);
}

void exit_totals_init(struct exit_totals *totals, struct analysis *analysis,
		      const struct selection *selection, bool by_process)
{
	vm_exits_init(&totals->exits, analysis);
	totals->exits.exit = add_exit;
	totals->exits.resumed = add_time;
	totals->selection = selection;
	totals->by_process = by_process;
	totals->rows = MAP_OF(struct row_key, struct exit_row);
	totals->count = totals->dropped = 0;
}

void exit_totals_done(struct exit_totals *totals)
{
	struct exit_row *row;

	map_for_each(&totals->rows, row)
		histogram_done(&row->times);
	map_clear(&totals->rows);
	vm_exits_done(&totals->exits);
}
