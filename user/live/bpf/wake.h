/* SPDX-License-Identifier: MIT */
/* The record of a thread that becomes ready. */
#ifndef LIVE_BPF_WAKE_H
#define LIVE_BPF_WAKE_H

#include "live/bpf/emit.h"

static __always_inline bool is_watched(__u32 cpu)
{
	const struct cpu_queue *cpu_queue = find_cpu_queue(QUEUE_OF_CPU(cpu));

	return cpu_queue && cpu_queue->slots;
}

/*
 * Sends a record about the run queues of @cpu and @other_cpu. The caller holds a scheduler lock, so
 * interrupts are off. A CPU that is not watched has no queue of its own. It uses the ring, and only
 * if one of the two is watched.
 */
static __always_inline int send_queued(__u16 type, const void *news, __u32 size, __u32 cpu,
				       __u32 other_cpu)
{
	struct cpu_queue *cpu_queue = this_cpu_queue();
	__u64 *payload;

	if (cpu_queue) {
		payload = cpu_queue_begin(cpu_queue, type, size);
		if (payload) {
			__builtin_memcpy(payload, news, size);
			cpu_queue_end(cpu_queue);
		}
	} else if (is_watched(cpu) || is_watched(other_cpu)) {
		payload = ring_begin(type, size);
		if (payload) {
			__builtin_memcpy(payload, news, size);
			ring_end(payload);
		}
	}
	return 0;
}

static __always_inline int send_wake(const struct task_struct *task, __u32 flags)
{
	const struct ptwho_wake wake = { task->tgid, task->pid, task->thread_info.cpu, flags };

	return send_queued(PTWHO_RECORD_WAKE, &wake, sizeof(wake), wake.cpu, wake.cpu);
}

#endif /* LIVE_BPF_WAKE_H */
