/* SPDX-License-Identifier: MIT */
/* Why each vCPU leaves its guest, and what its thread waits for. A part of kvm.bpf.c. */
#ifndef LIVE_BPF_KVM_EXITS_H
#define LIVE_BPF_KVM_EXITS_H

#include "live/bpf/kvm.h"
#include "live/bpf/kvm_samples.h"
#include "live/bpf/kvm_threads.h"
#include "live/bpf/throttle.h"

const volatile bool wants_exits;

/* Interrupts are off from here to the exit, so the exit finds this thread through the CPU. */
static __always_inline void begin_guest_run(struct cpu_queue *cpu_queue, struct vcpu_thread *thread)
{
	if (!wants_exits)
		return;
	cpu_queue->in_guest = true;
	thread->exit.sequence++;
	thread->exit.entered = bpf_ktime_get_ns();
}

struct bpf_list_head___6_2 {
} __attribute__((preserve_access_index));

/* Since Linux 6.2. It makes a typed, read-only pointer of any address. */
extern void *bpf_rdonly_cast(const void *address, __u32 btf_id) __ksym __weak;

/*
 * The field lies beyond the struct kvm_vcpu that the hook is given, so a direct load needs a cast.
 * That must be to a type of vmlinux, and struct upid begins with 32 bits. The helper that older
 * kernels need costs some 80 instructions more.
 */
static __always_inline void read_exit_reason(__u32 *to, const struct kvm_vcpu *vcpu)
{
	const struct vcpu_vmx *vmx = (const void *)vcpu;
	const void *from = bpf_core_field_exists(vmx->exit_reason) ? &vmx->exit_reason.full :
								     &vmx->vt.exit_reason.full;
	const struct upid *word;

	/* That type came with the same release. */
	if (!bpf_core_type_exists(struct bpf_list_head___6_2)) {
		bpf_probe_read_kernel(to, sizeof(*to), from);
		return;
	}
	word = bpf_rdonly_cast(from, bpf_core_type_id_kernel(struct upid));
	*to = word->nr;
}

/*
 * A guest can exit at will, so the queue's last quarter is kept for switches and wakes. Halts may
 * take half of that: without its record, a halt would look like a sleep on the host.
 */
static __always_inline bool has_room_for_exit(const struct cpu_queue *cpu_queue,
					      const struct kvm_vcpu *vcpu)
{
	__u64 used = cpu_queue->head - READ_ONCE(cpu_queue->tail);
	__u32 reason = 0;

	if (used < cpu_queue->slots - cpu_queue->slots / 4)
		return true;
	read_exit_reason(&reason, vcpu);
	return ((__u16)reason == EXIT_REASON_HLT || (__u16)reason == EXIT_REASON_MWAIT) &&
	       used < cpu_queue->slots - cpu_queue->slots / 8;
}

/* It fills the header itself, because stamp() would call helpers for what is already known. */
static __always_inline void send_exit(struct cpu_queue *cpu_queue, __u32 cpu,
				      struct vcpu_thread *thread, const struct kvm_vcpu *vcpu)
{
	struct slot *slot = head_slot(cpu_queue);
	struct ptwho_vm_exit *exit;

	if (!slot || !has_room_for_exit(cpu_queue, vcpu)) {
		thread->exit.dropped++;
		return;
	}
	slot->record = (struct ptwho_record){
		.size = sizeof(*exit),
		.type = PTWHO_RECORD_VM_EXIT,
		.cpu = cpu,
		.time = bpf_ktime_get_ns(),
		.pid = thread->pid,
		.tid = thread->tid,
	};
	exit = (void *)slot->payload;
	*exit = thread->exit;
	read_exit_reason(&exit->reason, vcpu);
	cpu_queue_end(cpu_queue);
	thread->exit.dropped = 0;
}

SEC("tp_btf/kvm_exit")
int BPF_PROG(on_vm_exit, struct kvm_vcpu *vcpu)
{
	__u32 cpu = bpf_get_smp_processor_id();
	struct cpu_queue *cpu_queue = find_cpu_queue(QUEUE_OF_CPU(cpu));
	struct vcpu_thread *thread;

	if (!vcpu || !cpu_queue || !cpu_queue->in_guest)
		return 0;
	cpu_queue->in_guest = false;
	thread = thread_at(cpu_queue->vcpu_thread);
	if (thread && cpu_queue->slots)
		send_exit(cpu_queue, cpu, thread, vcpu);
	if (wants_samples && thread && thread->sampler)
		sample_guest(cpu, thread, vcpu);
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_vcpu_wakeup, struct task_struct *task)
{
	return find_thread_index(task->pid) ? send_wake(task, 0) : 0;
}

SEC("tp_btf/sched_migrate_task")
int BPF_PROG(on_vcpu_migrate, struct task_struct *task, int cpu)
{
	const struct ptwho_wake move = { task->tgid, task->pid, cpu, 0 };

	if (!find_thread_index(move.tid))
		return 0;
	return send_queued(PTWHO_RECORD_MIGRATE, &move, sizeof(move), cpu, task->thread_info.cpu);
}

SEC("fexit/throttle_cfs_rq")
int BPF_PROG(on_throttle, struct cfs_rq *cfs_rq)
{
	return send_throttle(cfs_rq);
}

SEC("fexit/unthrottle_cfs_rq")
int BPF_PROG(on_unthrottle, struct cfs_rq *cfs_rq)
{
	return send_throttle(cfs_rq);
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

/* A vCPU may sleep through the whole trace, and then no switch or wake would give its state. */
static __always_inline void dump_vcpu_thread(struct bpf_iter_meta *meta,
					     const struct kvm_vcpu *vcpu, __s32 tid)
{
	const struct task_struct *task = thread_of_vcpu(vcpu);
	struct {
		struct ptwho_record record;
		struct ptwho_vcpu_state state;
	} out;

	if (!wants_exits || !task)
		return;
	watch_thread(tid);
	dump_stamp(&out.record, PTWHO_RECORD_VCPU_STATE, sizeof(out.state));
	out.state = (struct ptwho_vcpu_state){ tid, run_state(task, vcpu),
					       BPF_CORE_READ(task, thread_info.cpu),
					       class_flags_of(task, SELDOM) |
						       throttle_flag_of(task, SELDOM),
					       cgroup_id_of(task, SELDOM) };
	dump_write(meta, &out.record, sizeof(out.state));
}

#endif /* LIVE_BPF_KVM_EXITS_H */
