/* SPDX-License-Identifier: MIT */
/* What attribution yields: spans of one CPU's time, each with who ran. */
#ifndef ATTRIB_SPAN_H
#define ATTRIB_SPAN_H

#include <stdbool.h>
#include <stdint.h>

#include <ptwho/record.h>

#define NO_ID		  (-1)
#define NO_ADDRESS	  UINT64_MAX
#define VM_NAME_BYTES	  64
#define CGROUP_PATH_BYTES 512

enum where {
	WHERE_UNKNOWN,
	WHERE_HOST,
	WHERE_GUEST,
};

#define IDENTITY_LAZY	(1u << 0) /* .cr3 is loaded, but is not this thread's own */
#define IDENTITY_KERNEL (1u << 1) /* a kernel thread */
#define IDENTITY_IDLE	(1u << 2)
#define IDENTITY_NESTED (1u << 3) /* an L2 guest of .vcpu */
/* In a guest: the time may be its idle loop's or its kernel threads', which keep the last CR3. */
#define IDENTITY_MIXED	   (1u << 4)
#define IDENTITY_ESTIMATED (1u << 5) /* in a guest: only samples tell it from those */

/* A row has each of these if any of its spans has. */
#define IDENTITY_DOUBTS (IDENTITY_MIXED | IDENTITY_ESTIMATED)

/*
 * A plain value. What is not known is NO_ID, NO_ADDRESS, 0 or "". On the host, the VM's fields are
 * set for each thread that works for a VM, and .vcpu for one that runs a vCPU. In a guest, .pid,
 * .tid, .cgroup and the comms are the guest's own. Identities are compared as bytes, so there is no
 * padding.
 */
struct identity {
	uint8_t where;
	uint8_t cause; /* enum ptwho_gap_cause, for WHERE_UNKNOWN */
	uint8_t flags;
	uint8_t named_by; /* in a guest: 1 + an enum ptwho_name_source */
	uint32_t cgroup;  /* a number of cgroups.h */
	uint64_t cr3;
	uint64_t vmcs;

	/* CR3s, VMCS pages and pids are all reused. These tell their users apart. */
	uint64_t space_id;
	uint64_t vm_id;
	uint64_t process_born;
	uint64_t thread_born;

	int32_t pid;
	int32_t tid;
	int32_t vm_pid;
	int32_t vcpu;
	char comm[PTWHO_COMM_BYTES + 1];
	char process_comm[PTWHO_COMM_BYTES + 1];
	char vm[VM_NAME_BYTES];
	char vm_uuid[PTWHO_VM_UUID_BYTES]; /* what users know as its vm_id */
	bool vm_has_namesake;		   /* another VM of that name has run beside it */
	uint8_t reserved;
	uint32_t host_cgroup; /* in a guest, that of the vCPU's thread */
};

#define NOBODY                                  \
	((struct identity){ .cr3 = NO_ADDRESS,  \
			    .vmcs = NO_ADDRESS, \
			    .pid = NO_ID,       \
			    .tid = NO_ID,       \
			    .vm_pid = NO_ID,    \
			    .vcpu = NO_ID })

/* A thread of a VMM that runs no vCPU, or a vhost worker. */
static inline bool is_vmm_thread(const struct identity *who)
{
	return who->where == WHERE_HOST && who->vm_id && who->vcpu == NO_ID;
}

struct span {
	const struct identity *who; /* only lent; see identity_index.h */
	uint64_t start, end;
	uint64_t user_time; /* the part spent on the user half of a PTI pair */
	uint64_t offset, bytes;
	uint32_t cpu;
	bool estimated; /* its start or its end */
};

#endif /* ATTRIB_SPAN_H */
