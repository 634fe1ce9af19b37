/* SPDX-License-Identifier: MIT */
/* Projects an identity onto the fields that one kind of table shows. */
#ifndef STATS_PROJECTION_H
#define STATS_PROJECTION_H

#include "attrib/span.h"

/* Where the finer identity is not known, a row stands for what is: a CR3, a VMCS, a process. */
enum grouping {
	BY_SPACE,
	BY_PROCESS,
	BY_THREAD,
	BY_VM,	 /* a row for each VM's guest time, and one for all of the host */
	BY_VCPU, /* likewise */
	BY_CPU,
	BY_CGROUP, /* of the host, with its guests' time. Idle has a row of its own */
	BY_LEAF,   /* of the tree: each VM's spaces and threads, and the host's processes */
};

/* What tells a table's rows apart. Names do not, since they may change. */
struct row_key {
	uint64_t cr3, space_id, vm_id, vmcs, process_born, thread_born;
	int32_t pid, tid, vm_pid, vcpu, cpu;
	uint32_t cgroup, where, flags;
};

/* Clears the fields of @who that the grouping does not show, and returns the key of its row. */
struct row_key identity_project(enum grouping by, struct identity *who);

/* Copies the fields of the VM and the vCPU. */
void identity_copy_vm(struct identity *to, const struct identity *from);

/* Only the VM and the vCPU, whether @who is the guest or the vCPU's thread on the host. */
struct identity identity_of_vcpu(const struct identity *who);

#endif /* STATS_PROJECTION_H */
