/* SPDX-License-Identifier: MIT */
/* Why each vCPU leaves its guest, and when its thread wakes. A part of kvm.bpf.c. */
#ifndef LIVE_BPF_KVM_EXITS_H
#define LIVE_BPF_KVM_EXITS_H

#include "live/bpf/kvm.h"
#include "live/bpf/wake.h"

#define MAX_VCPU_THREADS 16384

const volatile bool wants_exits;

struct vcpu_thread {
	/* The vCPU that it last ran at L1 and what was said of it, which spares a second look-up.
	 */
	const void *vcpu;
	struct ptwho_vcpu said;
	__u32 exits;
	__u32 dropped;
};

/* By tid. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_VCPU_THREADS);
	__type(key, __s32);
	__type(value, struct vcpu_thread);
} vcpu_threads SEC(".maps");

/* The exit to come, as far as its entry tells. Interrupts are off from the one to the other. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct ptwho_vm_exit);
} guest_runs SEC(".maps");

static __always_inline struct ptwho_vm_exit *this_guest_run(void)
{
	return bpf_map_lookup_elem(&guest_runs, &(__u32){ 0 });
}

static __always_inline struct vcpu_thread *find_thread(__s32 tid)
{
	return bpf_map_lookup_elem(&vcpu_threads, &tid);
}

static __always_inline void watch_thread(__s32 tid)
{
	static const struct vcpu_thread fresh;

	if (tid)
		bpf_map_update_elem(&vcpu_threads, &tid, &fresh, BPF_NOEXIST);
}

static __always_inline void unwatch_thread(__s32 tid)
{
	bpf_map_delete_elem(&vcpu_threads, &tid);
}

static __always_inline void begin_guest_run(struct vcpu_thread *thread,
					    const struct ptwho_vcpu *vcpu)
{
	struct ptwho_vm_exit *run = wants_exits ? this_guest_run() : NULL;

	if (!run)
		return;
	run->vm_id = vcpu->vm_id;
	run->vcpu = vcpu->vcpu;
	run->flags = vcpu->flags & PTWHO_VCPU_NESTED;
	run->sequence = ++thread->exits;
	run->dropped = thread->dropped;
	run->entered = bpf_ktime_get_ns();
}

static __always_inline __u32 exit_reason(const struct kvm_vcpu *vcpu)
{
	const struct vcpu_vmx *vmx = (const void *)vcpu;

	if (bpf_core_field_exists(vmx->exit_reason))
		return BPF_CORE_READ(vmx, exit_reason.full);
	return BPF_CORE_READ(vmx, vt.exit_reason.full);
}

/* A guest can exit at will. The rest of a CPU queue is kept for the switches, which name everyone.
 */
static __always_inline bool has_room_for_exit(const struct cpu_queue *cpu_queue)
{
	return cpu_queue->head - READ_ONCE(cpu_queue->tail) <
	       cpu_queue->slots - cpu_queue->slots / 4;
}

static __always_inline void set_dropped(__u32 dropped)
{
	struct vcpu_thread *thread = find_thread((__s32)bpf_get_current_pid_tgid());

	if (thread)
		thread->dropped = dropped;
}

static __always_inline void send_exit(struct cpu_queue *cpu_queue, const struct ptwho_vm_exit *run,
				      const struct kvm_vcpu *vcpu)
{
	struct ptwho_vm_exit *exit = NULL;

	if (has_room_for_exit(cpu_queue))
		exit = cpu_queue_begin(cpu_queue, PTWHO_RECORD_VM_EXIT, sizeof(*exit));
	if (!exit) {
		set_dropped(run->dropped + 1);
		return;
	}
	*exit = *run;
	exit->reason = exit_reason(vcpu);
	cpu_queue_end(cpu_queue);
	if (run->dropped)
		set_dropped(0);
}

SEC("tp_btf/kvm_exit")
int BPF_PROG(on_vm_exit, struct kvm_vcpu *vcpu)
{
	struct ptwho_vm_exit *run = this_guest_run();
	struct cpu_queue *cpu_queue = this_cpu_queue();

	if (!vcpu || !run)
		return 0;
	if (cpu_queue && run->vm_id)
		send_exit(cpu_queue, run, vcpu);
	run->vm_id = 0;
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_vcpu_wakeup, struct task_struct *task)
{
	return find_thread(task->pid) ? send_wake(task, 0) : 0;
}

SEC("tp_btf/sched_migrate_task")
int BPF_PROG(on_vcpu_migrate, struct task_struct *task, int cpu)
{
	const struct ptwho_wake move = { task->tgid, task->pid, cpu, 0 };

	if (!find_thread(move.tid))
		return 0;
	return send_queued(PTWHO_RECORD_MIGRATE, &move, task->thread_info.cpu);
}

static __always_inline enum ptwho_run_state run_state(const struct task_struct *task,
						      const struct kvm_vcpu *vcpu)
{
	if (BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu))
		return PTWHO_RUN_RUNNING;
	if (BPF_CORE_READ(task, __state) == TASK_RUNNING)
		return PTWHO_RUN_READY;
	return BPF_CORE_READ(vcpu, stat.generic.blocking) ? PTWHO_RUN_HALTED : PTWHO_RUN_BLOCKED;
}

/* A vCPU may sleep through the whole trace, and then nothing else would tell of it. */
static __always_inline void dump_vcpu_thread(struct bpf_iter_meta *meta,
					     const struct kvm_vcpu *vcpu, __s32 tid)
{
	const char *link = (const char *)BPF_CORE_READ(vcpu, pid, tasks[0].first);
	const struct task_struct *task;
	struct {
		struct ptwho_record record;
		struct ptwho_vcpu_state state;
	} out;

	if (!wants_exits || !link)
		return;
	task = (const void *)(link - bpf_core_field_offset(struct task_struct, pid_links));
	watch_thread(tid);
	dump_stamp(&out.record, PTWHO_RECORD_VCPU_STATE, sizeof(out.state));
	out.state = (struct ptwho_vcpu_state){ tid, run_state(task, vcpu),
					       BPF_CORE_READ(task, thread_info.cpu), 0 };
	dump_write(meta, &out.record, sizeof(out.state));
}

#endif /* LIVE_BPF_KVM_EXITS_H */
