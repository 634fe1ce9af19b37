/* SPDX-License-Identifier: MIT */
/* What the BPF program that samples a guest shares with user space. */
#ifndef INTROSPECT_SAMPLE_H
#define INTROSPECT_SAMPLE_H

#include <ptwho/record.h>

#define MAX_SAMPLED_VCPUS 512 /* in all VMs together */
#define MAX_GUEST_SLOTS	  32

#define GUEST_IMAGE_START 0xffffffff80000000ull
#define GUEST_IMAGE_BYTES (1ull << 30)

/* A range of the guest's physical memory, and where the VMM has it. */
struct guest_slot {
	__u64 start;
	__u64 bytes;
	__u64 host_address;
};

/* The largest first. A slot of no bytes ends the list. */
struct guest_slots {
	struct guest_slot slots[MAX_GUEST_SLOTS];
};

/* Where one boot of a guest's kernel keeps what we read. An optional offset is 0 if not known. */
struct guest_layout {
	__u64 direct_map;  /* the virtual address of physical address 0 */
	__u64 image_shift; /* a virtual address in the kernel's image, less the physical one */
	__u64 last_mm_id;  /* the virtual address of last_mm_ctx_id */
	__u64 init_task, kthreadd;
	struct {
		__u16 tasks, mm, active_mm, pid, tgid, real_parent, group_leader, comm;
		__u16 start_time, nvcsw, nivcsw, cgroups; /* optional */
	} task;
	struct {
		__u16 pgd, ctx_id;
	} mm;
	struct {
		__u16 dfl_cgrp, kn, parent, name; /* known if .task.cgroups is */
	} cgroup;
	__u32 reserved;
};

static inline __u64 guest_physical(const struct guest_layout *layout, __u64 address)
{
	return address - (address >= GUEST_IMAGE_START ? layout->image_shift : layout->direct_map);
}

/* Whether one read gives both of a task's counts of switches. */
static inline int layout_counts_switches(const struct guest_layout *layout)
{
	return layout->task.nvcsw && layout->task.nivcsw == layout->task.nvcsw + 8;
}

#define SAMPLE_OWNS_MM	   (1u << 0) /* the process is the one whose address space this is */
#define SAMPLE_KERNEL	   (1u << 1) /* a kernel thread runs, or with pid 0 the idle loop */
#define SAMPLE_NEWEST	   (1u << 2) /* it is not what ran, but the process that was forked last */
#define SAMPLE_UNSWITCHED  (1u << 3) /* a kernel thread's count of switches has not changed */
#define SAMPLE_INTERRUPTED (1u << 4) /* the guest did not cause the exit */

/* What ran on a vCPU at a VM exit. Only the times, the CPU and .halts are the host's word. */
struct guest_sample {
	__u64 time;
	__u64 entered; /* when the run that ends here began */
	/* The exit before that run, if the vCPU's last sample still held there. Otherwise 0. */
	__u64 previous;
	__u64 last_mm_id;
	struct ptwho_space space; /* the task's active_mm, or zero */
	__u64 born;
	__u64 cgroup; /* the address of its struct cgroup, or 0 */
	__s32 pid;
	__u32 flags;
	__u32 cpu;
	__u16 vcpu;   /* counted from 0 in the order in which the VM's vCPUs were seen */
	__u16 serial; /* counts the vCPU's samples */
	char comm[PTWHO_COMM_BYTES];
	char thread_comm[PTWHO_COMM_BYTES];
	__s32 tid;
	__u32 halts; /* how often the vCPU had halted before this exit, by KVM's count */
};

#endif /* INTROSPECT_SAMPLE_H */
