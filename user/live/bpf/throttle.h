/* SPDX-License-Identifier: MIT */
/*
 * The records of CPU quotas. A thread that its cgroup's quota holds back looks to every tracepoint
 * as if it had been preempted, so these come from the scheduler's own functions and state.
 */
#ifndef LIVE_BPF_THROTTLE_H
#define LIVE_BPF_THROTTLE_H

#include "live/bpf/thread.h"
#include "live/bpf/wake.h"

#define MAX_QUOTA_LEVELS 16

static __always_inline bool throttles_threads(void)
{
	return bpf_core_field_exists(((struct task_struct *)0)->throttled);
}

static __always_inline __u32 throttle_flag_of(const struct task_struct *task, enum hook_rate rate)
{
	return throttles_threads() && FIELD(rate, task, throttled) ? PTWHO_SWITCH_THROTTLED : 0;
}

static __always_inline struct ptwho_throttle describe_throttle(const struct cfs_rq *cfs_rq)
{
	__u32 how = throttles_threads() ? PTWHO_THROTTLE_THREADS : PTWHO_THROTTLE_QUEUE;

	return (struct ptwho_throttle){
		.cgroup = BPF_CORE_READ(cfs_rq, tg, css.cgroup, kn, id),
		.cpu = BPF_CORE_READ(cfs_rq, rq, cpu),
		.throttled =
			BPF_CORE_READ_BITFIELD_PROBED(cfs_rq, throttled) ? how : PTWHO_THROTTLE_OFF,
	};
}

/* Either function may return without a change, so the record has the state that it left. */
static __always_inline int send_throttle(const struct cfs_rq *cfs_rq)
{
	const struct ptwho_throttle news = describe_throttle(cfs_rq);

	return send_queued(PTWHO_RECORD_THROTTLE, &news, sizeof(news), news.cpu, news.cpu);
}

/* The quotas that hold @task back now. They may have run out before the trace began. */
static __always_inline void dump_throttles(struct bpf_iter_meta *meta,
					   const struct task_struct *task)
{
	const struct sched_entity *entity = &task->se;
	struct {
		struct ptwho_record record;
		struct ptwho_throttle throttle;
	} out;

	if (!bpf_core_field_exists(((struct cfs_rq *)0)->throttle_count))
		return;
#pragma nounroll
	for (int level = 0; level < MAX_QUOTA_LEVELS && entity; level++) {
		const struct cfs_rq *cfs_rq = BPF_CORE_READ(entity, cfs_rq);

		if (!BPF_CORE_READ(cfs_rq, throttle_count))
			return;
		dump_stamp(&out.record, PTWHO_RECORD_THROTTLE, sizeof(out.throttle));
		out.throttle = describe_throttle(cfs_rq);
		if (out.throttle.throttled)
			dump_write(meta, &out.record, sizeof(out.throttle));
		entity = BPF_CORE_READ(entity, parent);
	}
}

#endif /* LIVE_BPF_THROTTLE_H */
