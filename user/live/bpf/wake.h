/* SPDX-License-Identifier: MIT */
/* The record of a thread that becomes ready. */
#ifndef LIVE_BPF_WAKE_H
#define LIVE_BPF_WAKE_H

#include "live/bpf/emit.h"

static __always_inline bool is_watched(__u32 cpu)
{
	const struct lane *lane = find_lane(CPU_LANE(cpu));

	return lane && lane->slots;
}

/*
 * The caller holds a lock of the scheduler's, so interrupts are off. A CPU that is not watched has
 * no lane, and sends only what concerns @other_cpu or the queue, if either is watched.
 */
static __always_inline int send_queued(__u16 type, const struct ptwho_wake *wake, __u32 other_cpu)
{
	struct lane *lane = this_lane();
	struct ptwho_wake *payload;

	if (lane) {
		payload = lane_begin(lane, type, sizeof(*wake));
		if (payload) {
			*payload = *wake;
			lane_end(lane);
		}
	} else if (is_watched(wake->cpu) || is_watched(other_cpu)) {
		payload = ring_begin(type, sizeof(*wake));
		if (payload) {
			*payload = *wake;
			ring_end(payload);
		}
	}
	return 0;
}

static __always_inline int send_wake(const struct task_struct *task, __u32 flags)
{
	const struct ptwho_wake wake = { task->tgid, task->pid, task->thread_info.cpu, flags };

	return send_queued(PTWHO_RECORD_WAKE, &wake, wake.cpu);
}

#endif /* LIVE_BPF_WAKE_H */
