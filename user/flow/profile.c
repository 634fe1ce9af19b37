// SPDX-License-Identifier: MIT
#include "flow/profile.h"

#include <stdlib.h>

struct process_key {
	uint64_t vm, process_born, cr3;
	int32_t pid, where;
	char comm[24];
};

struct process {
	struct identity who;
};

struct row_key {
	const struct process *process;
	const struct function *function;
};

/* An exec begins another program, so the name is part of the key. */
static const struct process *get_process(struct profile *profile, const struct identity *who)
{
	bool guest = who->where == WHERE_GUEST;
	struct process_key key = { guest ? who->vm_id ?: who->vmcs : 0, who->process_born,
				   who->pid == NO_ID ? who->cr3 : 0, who->pid, who->where };
	const char *comm = *who->process_comm && who->pid ? who->process_comm : who->comm;
	struct process *process;

	if (!who->pid && who->flags & IDENTITY_IDLE)
		comm = "idle";
	memcpy(key.comm, comm, strlen(comm));
	process = map_get(&profile->processes, &key);
	if (!process)
		return NULL;
	if (!process->who.where || (who->vm_id && !process->who.vm_id)) {
		process->who = *who;
		process->who.tid = process->who.vcpu = NO_ID;
		process->who.vmcs = who->vm_id ? NO_ADDRESS : who->vmcs;
		process->who.cr3 = who->pid == NO_ID ? who->cr3 : NO_ADDRESS;
		memcpy(process->who.comm, key.comm, sizeof(process->who.comm));
	}
	process->who.flags |= who->flags & IDENTITY_DOUBTS;
	return process;
}

static struct profile_row *get_row(struct profile *profile, const struct process *process,
				   const struct node *node)
{
	return map_get(&profile->rows, &(struct row_key){ process, node->function });
}

static void add_total(struct profile_row *row, const struct owner *owner, uint64_t time)
{
	row->total += time;
	row->matching += owner->matches ? time : 0;
}

/*
 * Walks the tree depth first, with a running sum of self time. A function's total is what that sum
 * gains while the function is on the stack.
 */
static int sum_tree(struct profile *profile, const struct process *process,
		    const struct owner *owner)
{
	const struct node *root = owner->root, *node = root->child;
	uint64_t sum = 0;

	while (node) {
		struct profile_row *row = get_row(profile, process, node);

		if (!row)
			return -ENOMEM;
		row->function = node->function;
		if (!row->on_stack++)
			add_total(row, owner, -sum);
		if (owner->matches)
			row->matching += node->counts.instructions + node->counts.calls;
		row->counts.self += node->counts.self;
		row->counts.instructions += node->counts.instructions;
		row->counts.calls += node->counts.calls;
		row->counts.tail_calls += node->counts.tail_calls;
		sum += node->counts.self;
		if (node->child) {
			node = node->child;
			continue;
		}
		for (;; row = get_row(profile, process, node)) {
			if (!--row->on_stack)
				add_total(row, owner, sum);
			if (node->sibling || node->parent == root)
				break;
			node = node->parent;
		}
		node = node->sibling;
	}
	return 0;
}

static int compare_rows(const void *left, const void *right)
{
	const struct profile_row *a = *(struct profile_row *const *)left;
	const struct profile_row *b = *(struct profile_row *const *)right;

	if (a->counts.self != b->counts.self)
		return a->counts.self > b->counts.self ? -1 : 1;
	if (a->total != b->total)
		return a->total > b->total ? -1 : 1;
	if (a->who.pid != b->who.pid)
		return a->who.pid < b->who.pid ? -1 : 1;
	return strcmp(a->function->symbol, b->function->symbol);
}

int profile_sum(struct profile *profile, const struct flow *flow)
{
	const struct owner *owner = NULL;
	struct profile_row *row;
	int err = 0;

	*profile = (struct profile){ MAP_OF(struct process_key, struct process),
				     MAP_OF(struct row_key, struct profile_row) };
	while (!err && (owner = flow_next_owner(flow, owner))) {
		const struct process *process = get_process(profile, &owner->who);

		err = process ? sum_tree(profile, process, owner) : -ENOMEM;
	}
	map_for_each(&profile->rows, row) {
		row->who = ((const struct row_key *)map_key(&profile->rows, row))->process->who;
		if (!err && row->matching)
			err = list_append(&profile->sorted, row);
	}
	if (profile->sorted.count)
		qsort(profile->sorted.at, profile->sorted.count, sizeof(struct profile_row *),
		      compare_rows);
	return err;
}

void profile_done(struct profile *profile)
{
	map_clear(&profile->processes);
	map_clear(&profile->rows);
	free(profile->sorted.at);
}
