// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>

#include "stats/holders.h"
#include "stats/projection.h"

struct key {
	uint64_t vm_id, process_born, address;
	int32_t vcpu, pid;
	uint32_t where, is_idle;
	char name[PTWHO_COMM_BYTES]; /* of a group */
};

const struct identity unknown_holder = {
	.cause = PTWHO_GAP_UNSTATED,
	.cr3 = NO_ADDRESS,
	.vmcs = NO_ADDRESS,
	.pid = NO_ID,
	.tid = NO_ID,
	.vm_pid = NO_ID,
	.vcpu = NO_ID,
};

struct identity process_holder_of(const struct identity *who)
{
	struct identity holder = *who;

	if (who->where == WHERE_UNKNOWN || (who->where == WHERE_HOST && who->pid == NO_ID))
		return unknown_holder;
	identity_project(BY_PROCESS, &holder);
	if (who->where == WHERE_HOST)
		identity_copy_vm(&holder, who);
	return holder;
}

struct identity vcpu_holder_of(const struct identity *who)
{
	if (who->vm_id && !is_vmm_thread(who))
		return identity_of_vcpu(who);
	return who->where == WHERE_GUEST ? unknown_holder : process_holder_of(who);
}

struct identity holder_group_of(const struct identity *holder)
{
	struct identity group = NOBODY;

	if (holder->vm_id) {
		identity_copy_vm(&group, holder);
		group.where = WHERE_GUEST;
		group.vcpu = NO_ID;
	} else if (holder->where == WHERE_HOST && *holder->comm && holder->pid) {
		group.where = WHERE_HOST;
		memcpy(group.comm, holder->comm, strlen(holder->comm));
	} else {
		return *holder;
	}
	return group;
}

struct map holders_new(void)
{
	return MAP_OF(struct key, struct holder);
}

static struct key key_of(const struct identity *who)
{
	struct key key = {
		who->vm_id ?: who->vmcs,
		who->process_born,
		who->cr3,
		who->vcpu,
		who->pid,
		who->where,
		who->flags & IDENTITY_IDLE,
	};

	if (who->pid == NO_ID)
		memcpy(key.name, who->comm, sizeof(key.name));
	return key;
}

bool holders_are_same(const struct identity *a, const struct identity *b)
{
	struct key left = key_of(a), right = key_of(b);

	return !memcmp(&left, &right, sizeof(left));
}

bool holders_have(const struct map *holders, const struct identity *who)
{
	struct key key = key_of(who);

	return map_find(holders, &key);
}

int holders_add(struct map *holders, const struct identity *who, uint64_t time, uint64_t end)
{
	struct key key = key_of(who);
	struct holder *holder = map_get(holders, &key);

	if (!holder)
		return -ENOMEM;
	holder->time += time;
	if (end >= holder->named_at) {
		holder->who = who;
		holder->named_at = end;
	}
	return 0;
}

int holders_complete(struct map *holders, uint64_t total)
{
	const struct holder *holder;
	uint64_t known = 0;

	map_for_each(holders, holder)
		known += holder->time;
	return known < total ? holders_add(holders, &unknown_holder, total - known, 0) : 0;
}

static int compare_holders(const void *left, const void *right)
{
	const struct holder *a = *(struct holder *const *)left, *b = *(struct holder *const *)right;

	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	if (a->who->vm_pid != b->who->vm_pid)
		return a->who->vm_pid < b->who->vm_pid ? -1 : 1;
	if (a->who->vcpu != b->who->vcpu)
		return a->who->vcpu < b->who->vcpu ? -1 : 1;
	if (a->who->pid != b->who->pid)
		return a->who->pid < b->who->pid ? -1 : 1;
	return memcmp(a->who, b->who, sizeof(*a->who));
}

struct holder **holders_sorted(const struct map *holders, size_t *ret_count)
{
	return map_sorted(holders, compare_holders, ret_count);
}
