/* SPDX-License-Identifier: MIT */
/* The record of a thread that becomes ready. */
#ifndef SOURCE_BPF_WAKE_H
#define SOURCE_BPF_WAKE_H

#include "source/bpf/emit.h"

/* The caller holds a run queue's lock, so interrupts are off. */
static __always_inline int send_wake(const struct task_struct *task, __u32 flags)
{
	const struct ptwho_wake wake = { task->tgid, task->pid, task->thread_info.cpu, flags };
	struct lane *lane = this_lane(), *target;
	struct ptwho_wake *payload;

	if (lane) {
		payload = lane_begin(lane, PTWHO_RECORD_WAKE, sizeof(wake));
		if (payload) {
			*payload = wake;
			lane_end(lane);
		}
		return 0;
	}

	/* A CPU that is not watched may wake a thread on one that is. */
	target = find_lane(CPU_LANE(wake.cpu));
	payload = target && target->slots ? ring_begin(PTWHO_RECORD_WAKE, sizeof(wake)) : NULL;
	if (payload) {
		*payload = wake;
		ring_end(payload);
	}
	return 0;
}

#endif /* SOURCE_BPF_WAKE_H */
