/* SPDX-License-Identifier: MIT */
/* Describes threads and address spaces. */
#ifndef LIVE_BPF_THREAD_H
#define LIVE_BPF_THREAD_H

#include "live/bpf/emit.h"

/*
 * A direct load of a kernel field is cheaper than bpf_probe_read_kernel(), but a newer verifier
 * searches all of BTF several times for each pointer loaded that way. On 6.12 that adds half to
 * the start-up time, so only hot hooks load directly, and the others call the helper.
 */
enum hook_rate {
	SELDOM,
	HOT,
};

#define FIELD(rate, object, field) ((rate) == HOT ? (object)->field : BPF_CORE_READ(object, field))

static __always_inline void copy_comm(char *to, const struct task_struct *task, enum hook_rate rate)
{
	const __u64 *from = (const __u64 *)task->comm;

	if (rate == HOT) {
		((__u64 *)to)[0] = from[0];
		((__u64 *)to)[1] = from[1];
	} else {
		bpf_probe_read_kernel(to, PTWHO_COMM_BYTES, from);
	}
}

static __always_inline void describe_space(struct ptwho_space *space, const struct mm_struct *mm,
					   enum hook_rate rate)
{
	if (!mm) {
		*space = (struct ptwho_space){};
		return;
	}
	/* The verifier allows no arithmetic on a typed pointer until it has been through a map. */
	WRITE_ONCE(space->root, (__u64)FIELD(rate, mm, pgd));
	space->root = physical(READ_ONCE(space->root));
	space->id = FIELD(rate, mm, context.ctx_id);
}

static __always_inline __u64 cgroup_id_of(const struct task_struct *task, enum hook_rate rate)
{
	if (!bpf_core_field_exists(task->cgroups))
		return 0;
	if (rate == HOT)
		return task->cgroups->dfl_cgrp->kn->id;
	return BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id);
}

static __always_inline __u32 class_flags_of(const struct task_struct *task, enum hook_rate rate)
{
	return FIELD(rate, task, prio) < MAX_RT_PRIO ? PTWHO_SWITCH_REALTIME : 0;
}

static __always_inline void describe_thread(struct ptwho_thread *thread,
					    const struct task_struct *task, enum hook_rate rate)
{
	const struct task_struct *leader = FIELD(rate, task, group_leader);
	const struct task_struct *parent = FIELD(rate, task, real_parent);
	unsigned int flags = task->flags;

	thread->pid = task->tgid;
	thread->tid = task->pid;
	thread->born = task->start_time;
	thread->process_born = FIELD(rate, leader, start_time);
	describe_space(&thread->space, FIELD(rate, task, mm), rate);
	copy_comm(thread->comm, task, rate);
	thread->flags = (flags & PF_KTHREAD ? PTWHO_THREAD_KERNEL : 0) |
			(flags & PF_EXITING ? PTWHO_THREAD_EXITING : 0);
	thread->parent_pid = FIELD(rate, parent, tgid);
}

#endif /* LIVE_BPF_THREAD_H */
