/* SPDX-License-Identifier: MIT */
/* Describes threads and address spaces with direct loads, which cost no helper call. */
#ifndef SOURCE_BPF_THREAD_H
#define SOURCE_BPF_THREAD_H

#include "source/bpf/emit.h"

static __always_inline void copy_comm(char *to, const struct task_struct *task)
{
	const __u64 *from = (const __u64 *)task->comm;

	((__u64 *)to)[0] = from[0];
	((__u64 *)to)[1] = from[1];
}

/*
 * The verifier allows no arithmetic on a typed pointer, but one that has passed through a map or
 * the ring comes back as a number. So the result may not be on the stack.
 */
static __always_inline void describe_space(struct ptwho_space *space, const struct mm_struct *mm)
{
	if (!mm) {
		*space = (struct ptwho_space){};
		return;
	}
	WRITE_ONCE(space->root, (__u64)mm->pgd);
	space->root = physical(READ_ONCE(space->root));
	space->id = mm->context.ctx_id;
}

static __always_inline void describe_thread(struct ptwho_thread *thread,
					    const struct task_struct *task)
{
	unsigned int flags = task->flags;

	thread->pid = task->tgid;
	thread->tid = task->pid;
	thread->born = task->start_time;
	thread->process_born = task->group_leader->start_time;
	describe_space(&thread->space, task->mm);
	copy_comm(thread->comm, task);
	thread->flags = (flags & PF_KTHREAD ? PTWHO_THREAD_KERNEL : 0) |
			(flags & PF_EXITING ? PTWHO_THREAD_EXITING : 0);
	thread->parent_pid = task->real_parent->tgid;
}

#endif /* SOURCE_BPF_THREAD_H */
