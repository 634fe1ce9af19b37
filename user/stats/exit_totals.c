// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/exit_totals.h"
#include "util/util.h"

struct owner_key {
	uint64_t vm_id, cr3, process_born;
	int32_t pid;
	uint32_t flags;
};

/* A VM, or a process in one. */
struct exit_owner {
	struct identity who;
	struct exit_row *rows;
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

/* A process without a name is identified by its CR3. */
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
	struct owner_key key = { who.vm_id, who.cr3, who.process_born, who.pid, who.flags };
	struct exit_owner *owner = map_get(&totals->owners, &key);
	struct exit_row **link;

	if (!owner)
		return NULL;
	owner->who = who;
	for (link = &owner->rows; *link && (*link)->reason != reason;)
		link = &(*link)->next;
	if (!*link) {
		*link = malloc(sizeof(**link));
		if (!*link)
			return NULL;
		**link = (struct exit_row){ .owner = owner,
					    .order = totals->row_count++,
					    .reason = reason };
	}
	memcpy((*link)->comm, who.comm, sizeof(who.comm));
	return *link;
}

struct identity exit_row_identity(const struct exit_row *row)
{
	struct identity who = row->owner->who;

	memcpy(who.comm, row->comm, sizeof(who.comm));
	return who;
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
	struct exit_row **rows = calloc(totals->row_count + 1, sizeof(*rows));
	const struct exit_owner *owner;

	if (!rows)
		return NULL;
	map_for_each(&totals->owners, owner) {
		for (struct exit_row *row = owner->rows; row; row = row->next)
			rows[row->order] = row;
	}
	qsort(rows, totals->row_count, sizeof(*rows), compare_rows);
	*ret_count = totals->row_count;
	return rows;
}

void exit_totals_init(struct exit_totals *totals, struct analysis *analysis,
		      const struct selection *selection, bool by_process)
{
	vm_exits_init(&totals->exits, analysis);
	totals->exits.exit = add_exit;
	totals->exits.resumed = add_time;
	totals->selection = selection;
	totals->by_process = by_process;
	totals->owners = MAP_OF(struct owner_key, struct exit_owner);
	totals->row_count = 0;
	totals->count = totals->dropped = 0;
}

void exit_totals_done(struct exit_totals *totals)
{
	struct exit_owner *owner;

	map_for_each(&totals->owners, owner) {
		for (struct exit_row *row = owner->rows, *next; row; row = next) {
			next = row->next;
			histogram_done(&row->times);
			free(row);
		}
	}
	map_clear(&totals->owners);
	vm_exits_done(&totals->exits);
}
