// SPDX-License-Identifier: MIT
#include <string.h>

#include "stats/projection.h"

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
	memset(who->comm, 0, sizeof(who->comm));
	memset(who->process_comm, 0, sizeof(who->process_comm));
	who->flags = who->named_by = 0;
	who->cgroup = 0;
}

void identity_copy_vm(struct identity *to, const struct identity *from)
{
	to->vm_id = from->vm_id;
	to->vm_pid = from->vm_pid;
	to->vcpu = from->vcpu;
	to->vm_has_namesake = from->vm_has_namesake;
	memcpy(to->vm, from->vm, sizeof(to->vm));
	memcpy(to->vm_uuid, from->vm_uuid, sizeof(to->vm_uuid));
}

static void drop_vm(struct identity *who)
{
	identity_copy_vm(who, &NOBODY);
}

/* A VMCS stands for a vCPU that the sideband has not named. */
static void drop_vcpu(struct identity *who)
{
	who->vcpu = NO_ID;
	if (who->vm_id)
		who->vmcs = NO_ADDRESS;
}

static void project_host(enum grouping by, struct identity *who)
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

static void project_guest(enum grouping by, struct identity *who)
{
	if (by == BY_VM || by == BY_VCPU)
		drop_process(who);
	if (by == BY_VM)
		drop_vcpu(who);
	if (by != BY_THREAD)
		drop_thread(who);
	if ((by != BY_SPACE || who->flags & IDENTITY_LAZY) && who->pid != NO_ID)
		drop_space(who);
}

static struct row_key project_cgroup(struct identity *who)
{
	struct identity kept = NOBODY;

	kept.where = WHERE_HOST;
	kept.flags = who->where == WHERE_HOST ? who->flags & IDENTITY_IDLE : 0;
	kept.cgroup = kept.host_cgroup = who->host_cgroup;
	*who = kept;
	return (struct row_key){ .cgroup = kept.cgroup, .flags = kept.flags };
}

struct row_key identity_project(enum grouping by, struct identity *who)
{
	struct identity key;

	if (by == BY_CGROUP)
		return project_cgroup(who);
	if (who->where == WHERE_GUEST)
		project_guest(by, who);
	else
		project_host(by, who);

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
		0,
		key.where,
		key.flags & (IDENTITY_NESTED | IDENTITY_IDLE),
	};
}

struct identity identity_of_vcpu(const struct identity *who)
{
	struct identity vcpu = *who;

	drop_process(&vcpu);
	vcpu.where = WHERE_GUEST;
	vcpu.vmcs = NO_ADDRESS;
	return vcpu;
}
