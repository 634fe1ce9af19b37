// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/exit_totals.h"
#include "stats/projection.h"
#include "util/util.h"

/* A VM, or a process in one. */
struct exit_owner {
	struct identity who;
	struct exit_row *rows;
};

/* Exits are summed over a VM's vCPUs. */
static struct row_key project(enum grouping by, struct identity *who)
{
	who->vcpu = NO_ID;
	who->vmcs = NO_ADDRESS;
	return identity_project(by, who);
}

static struct exit_row *get_row(struct exit_totals *totals, const struct identity *whole,
				int32_t reason)
{
	struct identity who = *whole;
	struct row_key key =
		project(totals->by_process && reason != REASON_DROPPED ? BY_PROCESS : BY_VM, &who);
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
	(*link)->doubts |= who.flags & IDENTITY_DOUBTS;
	return *link;
}

struct identity exit_row_identity(const struct exit_row *row)
{
	struct identity who = row->owner->who;

	memcpy(who.comm, row->comm, sizeof(who.comm));
	who.flags = (who.flags & ~IDENTITY_DOUBTS) | row->doubts;
	return who;
}

static bool is_in_range(const struct exit_totals *totals, const struct vm_exit *exit)
{
	return selection_has_cpu(totals->selection, exit->cpu) &&
	       selection_has_time(totals->selection, exit->time);
}

static int add_count(struct exit_totals *totals, const struct identity *who, int32_t reason,
		     uint64_t count)
{
	struct exit_row *row = get_row(totals, who, reason);

	if (!row)
		return -ENOMEM;
	row->count += count;
	row->selected = row->selected || selection_has_identity(totals->selection, who);
	return 0;
}

static int add_exit(struct vm_exits *exits, const struct vm_exit *exit)
{
	struct exit_totals *totals = container_of(exits, struct exit_totals, exits);

	if (!is_in_range(totals, exit))
		return 0;
	if (exit->dropped && add_count(totals, exit->who, REASON_DROPPED, exit->dropped))
		return -ENOMEM;
	return add_count(totals, exit->who, exit->reason, 1);
}

static int add_time(struct vm_exits *exits, const struct vm_exit *exit)
{
	struct exit_totals *totals = container_of(exits, struct exit_totals, exits);
	struct exit_row *row;

	if (!is_in_range(totals, exit))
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
	size_t count = 0;

	if (!rows)
		return NULL;
	map_for_each(&totals->owners, owner) {
		for (struct exit_row *row = owner->rows; row; row = row->next) {
			if (row->selected)
				rows[count++] = row;
		}
	}
	qsort(rows, count, sizeof(*rows), compare_rows);
	*ret_count = count;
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
	totals->owners = MAP_OF(struct row_key, struct exit_owner);
	totals->row_count = 0;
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
