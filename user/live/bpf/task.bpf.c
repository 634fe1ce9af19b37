// SPDX-License-Identifier: MIT
/* Scheduling attributes, sleeps of CPUs, and the stacks that go with process.bpf.c's records. */
#include "live/bpf/stack.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define IDLE_EXIT 0xffffffffu

/* A flavour of task_struct: libbpf drops the suffix. */
struct task_struct___sched {
	int pid;
	int tgid;
	int exit_state;
	int normal_prio;
	unsigned int policy;
	__u64 start_time;
	struct {
		__u64 dl_runtime;
		__u64 dl_deadline;
		__u64 dl_period;
	} dl;
} __attribute__((preserve_access_index));

/*
 * The last attributes sent for each thread, unless they are the default. Task storage would
 * allocate, which is not safe under a run queue's lock.
 */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__uint(key_size, sizeof(__s32));
	__uint(value_size, sizeof(struct ptwho_attributes));
} stated SEC(".maps");

struct {
	struct ptwho_record record;
	struct ptwho_attributes attributes;
} dumped;

static __always_inline void describe(struct ptwho_attributes *attributes,
				     const struct task_struct___sched *task)
{
	*attributes = (struct ptwho_attributes){
		.pid = task->tgid,
		.tid = task->pid,
		.born = task->start_time,
		.policy = task->policy,
		.priority = task->normal_prio,
	};
	if (attributes->policy == PTWHO_POLICY_DEADLINE) {
		attributes->runtime = task->dl.dl_runtime;
		attributes->deadline = task->dl.dl_deadline;
		attributes->period = task->dl.dl_period;
	}
}

static __always_inline bool is_default(const struct ptwho_attributes *attributes)
{
	return !attributes->policy && attributes->priority == PTWHO_DEFAULT_PRIORITY;
}

static __always_inline bool is_same(const struct ptwho_attributes *a,
				    const struct ptwho_attributes *b)
{
	return a->born == b->born && a->policy == b->policy && a->priority == b->priority &&
	       a->runtime == b->runtime && a->deadline == b->deadline && a->period == b->period;
}

static __always_inline void send_if_changed(struct cpu_queue *cpu_queue, const void *task)
{
	struct ptwho_attributes now, *before, *payload;

	describe(&now, task);
	if (!now.tid)
		return;
	before = bpf_map_lookup_elem(&stated, &now.tid);
	if (before ? is_same(before, &now) : is_default(&now))
		return;
	payload = cpu_queue_begin(cpu_queue, PTWHO_RECORD_ATTRIBUTES, sizeof(now));
	if (!payload)
		return;
	*payload = now;
	cpu_queue_end(cpu_queue);
	if (is_default(&now))
		bpf_map_delete_elem(&stated, &now.tid);
	else
		bpf_map_update_elem(&stated, &now.tid, &now, BPF_ANY);
}

/* No tracepoint reports a change of attributes, so they are compared at each switch. */
SEC("tp_btf/sched_switch")
int BPF_PROG(check_attributes, bool preempted, void *prev, void *next)
{
	struct cpu_queue *cpu_queue = this_cpu_queue();

	if (cpu_queue) {
		send_if_changed(cpu_queue, prev);
		send_if_changed(cpu_queue, next);
	}
	return 0;
}

SEC("iter/task")
int dump_attributes(struct bpf_iter__task *ctx)
{
	const struct task_struct___sched *task = (void *)ctx->task;

	if (!task || task->exit_state)
		return 0;
	dump_stamp(&dumped.record, PTWHO_RECORD_ATTRIBUTES, sizeof(dumped.attributes));
	describe(&dumped.attributes, task);
	if (is_default(&dumped.attributes))
		return 0;
	bpf_map_update_elem(&stated, &dumped.attributes.tid, &dumped.attributes, BPF_ANY);
	dump_write(ctx->meta, &dumped.record, sizeof(dumped.attributes));
	return 0;
}

/* The idle loop comes here with interrupts off. */
SEC("tp_btf/cpu_idle")
int BPF_PROG(on_idle, unsigned int state)
{
	struct cpu_queue *cpu_queue = this_cpu_queue();
	struct ptwho_cpu_idle *idle;

	if (!cpu_queue || state == IDLE_EXIT)
		return 0;
	idle = cpu_queue_begin(cpu_queue, PTWHO_RECORD_CPU_IDLE, sizeof(*idle));
	if (idle) {
		*idle = (struct ptwho_cpu_idle){ .state = state };
		cpu_queue_end(cpu_queue);
	}
	return 0;
}

SEC("tp_btf/sched_process_fork")
int stack_of_fork(void *ctx)
{
	return send_stack(ctx, PTWHO_RECORD_FORK);
}

SEC("tp_btf/sched_process_exec")
int stack_of_exec(void *ctx)
{
	return send_stack(ctx, PTWHO_RECORD_EXEC);
}

SEC("tp_btf/sched_process_exit")
int stack_of_exit(void *ctx)
{
	return send_stack(ctx, PTWHO_RECORD_EXIT);
}

SEC("tp_btf/sched_switch")
int stack_of_switch(void *ctx)
{
	return this_cpu_queue() ? send_stack(ctx, PTWHO_RECORD_SWITCH) : 0;
}

SEC("tp_btf/sched_wakeup")
int stack_of_wake(void *ctx)
{
	return this_cpu_queue() ? send_stack(ctx, PTWHO_RECORD_WAKE) : 0;
}
