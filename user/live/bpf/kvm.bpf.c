// SPDX-License-Identifier: MIT
/* Which VM and vCPU each VMCS belongs to, and how its TSC relates to the host's. */
#include <linux/magic.h>

#include "live/bpf/kvm.h"
#include "live/bpf/kvm_exits.h"
#include "live/bpf/kvm_names.h"
#include "live/bpf/thread.h"

#define MAX_VMS	  8192
#define MAX_VMCSS 32768

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* KVM gives a VM no number. User space starts ours at the time in ns, above any earlier run's. */
__u64 next_vm_id;

/* By the address of the struct kvm. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_VMS);
	__type(key, __u64);
	__type(value, __u64);
} vm_ids SEC(".maps");

struct known_vcpu {
	struct ptwho_vcpu vcpu;
	bool sent; /* through the ring. A dump does not count: it may have gone to another sink */
};

struct vcpu_key {
	const void *vcpu;
	__u64 nested;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_VMCSS);
	__type(key, struct vcpu_key);
	__type(value, struct known_vcpu);
} vcpus SEC(".maps");

#include "live/bpf/kvm_survey.h"

/* 0 if there are too many VMs. */
static __always_inline __u64 vm_id(const struct kvm *kvm, bool is_entering)
{
	__u64 *known = bpf_map_lookup_elem(&vm_ids, &kvm);
	__u64 id;

	if (known)
		return *known;
	id = __sync_fetch_and_add(&next_vm_id, 1);
	/* Of two vCPUs that race here, the first one's number stands. */
	if (!bpf_map_update_elem(&vm_ids, &kvm, &id, BPF_NOEXIST) && is_entering)
		copy_command(id);
	known = bpf_map_lookup_elem(&vm_ids, &kvm);
	return known ? *known : 0;
}

static __always_inline __u64 vmcs_of(const struct kvm_vcpu *vcpu, bool nested)
{
	const struct vcpu_vmx *vmx = (const void *)vcpu;
	void *vmcs =
		nested ? BPF_CORE_READ(vmx, nested.vmcs02.vmcs) : BPF_CORE_READ(vmx, vmcs01.vmcs);

	return vmcs ? physical((__u64)vmcs) : 0;
}

/* A TDX vCPU is no vcpu_vmx, and the host's trace does not see into it. */
static __always_inline bool is_tdx(const struct kvm *kvm)
{
	return bpf_core_field_exists(kvm->arch.vm_type) &&
	       BPF_CORE_READ(kvm, arch.vm_type) == KVM_X86_TDX_VM;
}

static __always_inline __u32 vcpu_flags(bool nested, __u64 efer)
{
	return (nested ? PTWHO_VCPU_NESTED : 0) | (efer & EFER_LMA ? PTWHO_VCPU_LONG_MODE : 0);
}

/*
 * Fills in all but the thread and the clock. False for a vCPU that cannot be named. @is_entering
 * means that the caller is the vCPU's own thread, and not a dump.
 */
static __always_inline bool identify(struct ptwho_vcpu *out, const struct kvm_vcpu *vcpu,
				     bool nested, const struct task_struct *vmm, bool is_entering)
{
	const struct kvm *kvm = BPF_CORE_READ(vcpu, kvm);

	if (is_tdx(kvm))
		return false;
	out->vmcs = vmcs_of(vcpu, nested);
	out->vm_id = vm_id(kvm, is_entering);
	/* Not kvm->userspace_pid, which is the id of the thread that created the VM. */
	out->vm_pid = vmm->tgid;
	out->flags = vcpu_flags(nested, BPF_CORE_READ(vcpu, arch.efer));
	copy_comm(out->vmm_comm, BPF_CORE_READ(vmm, group_leader), SELDOM);
	out->vcpu = vcpu_number(vcpu, out->vmm_comm);
	out->apic_offset = BPF_CORE_READ(vcpu, vcpu_id) - out->vcpu;
	out->reserved = 0;
	return out->vmcs && out->vm_id;
}

static __always_inline bool send_vcpu(__u16 type, const struct ptwho_vcpu *vcpu)
{
	struct ptwho_vcpu *payload = ring_begin(type, sizeof(*payload));

	if (!payload)
		return false;
	*payload = *vcpu;
	ring_end(payload);
	return true;
}

static __always_inline bool still_holds(const struct ptwho_vcpu *sent, const struct kvm_vcpu *vcpu,
					bool nested)
{
	return sent->tsc_offset == (__s64)vcpu->arch.tsc_offset &&
	       sent->tsc_ratio == vcpu->arch.tsc_scaling_ratio &&
	       sent->flags == vcpu_flags(nested, vcpu->arch.efer);
}

/* Sends the vCPU's state, unless that has been done. False for a vCPU that cannot be named. */
static __always_inline bool announce(struct known_vcpu *now, const struct kvm_vcpu *vcpu,
				     const struct task_struct *task)
{
	struct vcpu_key key = { vcpu, vcpu->stat.guest_mode };
	struct known_vcpu *known = bpf_map_lookup_elem(&vcpus, &key);

	/* vmcs01 lasts as long as the vCPU, vmcs02 only from L1's VMXON to its VMXOFF. */
	if (known && known->sent && known->vcpu.tid == task->pid &&
	    still_holds(&known->vcpu, vcpu, key.nested) &&
	    (!key.nested || known->vcpu.vmcs == vmcs_of(vcpu, true))) {
		*now = *known;
		return true;
	}

	now->vcpu.tid = task->pid;
	now->vcpu.tsc_offset = (__s64)vcpu->arch.tsc_offset;
	now->vcpu.tsc_ratio = vcpu->arch.tsc_scaling_ratio;
	if (!identify(&now->vcpu, vcpu, key.nested, task, true))
		return false;
	if (known && known->vcpu.tid != task->pid)
		unwatch_thread(known->vcpu.tid);
	/* If the ring is full, the next entry tries again. */
	now->sent = send_vcpu(PTWHO_RECORD_VCPU, &now->vcpu);
	if (now->sent)
		bpf_map_update_elem(&vcpus, &key, now, BPF_ANY);
	return true;
}

/* Whether the thread enters the same vCPU as last time, at L1, and its record still holds. */
static __always_inline bool enters_as_before(const struct vcpu_thread *thread,
					     const struct kvm_vcpu *vcpu)
{
	__u32 is_same = thread->vcpu == vcpu;

	/* Otherwise clang may read through the stored pointer, which the verifier refuses. */
	barrier_var(is_same);
	return is_same && !vcpu->stat.guest_mode &&
	       thread->sent.tsc_offset == vcpu->arch.tsc_offset &&
	       thread->sent.tsc_ratio == vcpu->arch.tsc_scaling_ratio &&
	       thread->sent.efer_lma == (vcpu->arch.efer & EFER_LMA);
}

/* The slow path of an entry. Returns the running thread, or NULL if its exits cannot be named. */
static __always_inline struct vcpu_thread *
note_change(struct cpu_queue *cpu_queue, struct vcpu_thread *thread, const struct kvm_vcpu *vcpu)
{
	const struct task_struct *task = bpf_get_current_task_btf();
	struct known_vcpu now = {};

	cpu_queue->in_guest = false;
	if (!announce(&now, vcpu, task))
		return NULL;
	if (!thread) {
		watch_thread(task->pid);
		thread = find_thread_on(cpu_queue, task->pid);
	}
	if (!thread)
		return NULL;
	thread->pid = task->tgid;
	thread->vcpu = now.sent && !(now.vcpu.flags & PTWHO_VCPU_NESTED) ? vcpu : NULL;
	thread->sent = (struct vcpu_state){ now.vcpu.tsc_offset, now.vcpu.tsc_ratio,
					    now.vcpu.flags & PTWHO_VCPU_LONG_MODE ? EFER_LMA : 0 };
	thread->exit.vm_id = now.vcpu.vm_id;
	thread->exit.vcpu = now.vcpu.vcpu;
	thread->exit.flags = now.vcpu.flags & PTWHO_VCPU_NESTED;
	return thread;
}

/* Runs at every VM entry. While nothing changes it costs two array look-ups and a few loads. */
static __always_inline void note_entry(const struct kvm_vcpu *vcpu)
{
	struct cpu_queue *cpu_queue = find_cpu_queue(QUEUE_OF_CPU(bpf_get_smp_processor_id()));
	__s32 tid = (__s32)bpf_get_current_pid_tgid();
	struct vcpu_thread *thread;

	if (!cpu_queue)
		return;
	thread = thread_at(cpu_queue->vcpu_thread);
	if (!thread || thread->tid != tid)
		thread = find_thread_on(cpu_queue, tid);
	if (!thread || !enters_as_before(thread, vcpu))
		thread = note_change(cpu_queue, thread, vcpu);
	if (thread)
		begin_guest_run(cpu_queue, thread);
}

SEC("tp_btf/kvm_entry")
int BPF_PROG(on_entry, struct kvm_vcpu *vcpu)
{
	/* Newer verifiers take any argument of a module's tracepoint to be possibly NULL. */
	if (vcpu)
		note_entry(vcpu);
	return 0;
}

static __always_inline void forget(const struct kvm_vcpu *vcpu, bool nested)
{
	struct vcpu_key key = { vcpu, nested };
	struct known_vcpu *known = bpf_map_lookup_elem(&vcpus, &key);

	if (!known)
		return;
	/* A vmcs02 that was freed earlier may be another vCPU's page by now. */
	if (known->vcpu.vmcs == vmcs_of(vcpu, nested))
		send_vcpu(PTWHO_RECORD_VCPU_END, &known->vcpu);
	unwatch_thread(known->vcpu.tid);
	bpf_map_delete_elem(&vcpus, &key);
}

SEC("fentry/kvm_arch_vcpu_destroy")
int BPF_PROG(on_destroy, struct kvm_vcpu *vcpu)
{
	struct kvm *kvm = BPF_CORE_READ(vcpu, kvm);

	forget(vcpu, true);
	forget(vcpu, false);
	/* A vCPU is destroyed with its VM, or alone if its creation failed: then the VM lives. */
	if (!BPF_CORE_READ(kvm, users_count.refs.counter))
		bpf_map_delete_elem(&vm_ids, &kvm);
	return 0;
}

static __always_inline bool is_vcpu_file(const struct file *file)
{
	static const char prefix[] = "kvm-vcpu:";
	struct dentry *dentry = BPF_CORE_READ(file, f_path.dentry);
	char name[sizeof(prefix)] = {};

	/* Anyone can give a file that name, but not on this file system. */
	if (BPF_CORE_READ(dentry, d_sb, s_magic) != ANON_INODE_FS_MAGIC)
		return false;
	bpf_probe_read_kernel_str(name, sizeof(name), BPF_CORE_READ(dentry, d_name.name));
	return !bpf_strncmp(name, sizeof(name), prefix);
}

/* Goes through all open files, and so also finds the vCPUs that are not running. */
SEC("iter/task_file")
int dump_vcpus(struct bpf_iter__task_file *ctx)
{
	struct task_struct *task = ctx->task;
	struct file *file = ctx->file;
	struct {
		struct ptwho_record record;
		struct known_vcpu known;
	} out = {};
	struct ptwho_vcpu *state = &out.known.vcpu;
	struct vcpu_key key = {};
	const struct kvm_vcpu *vcpu;
	struct known_vcpu *l2;

	if (!task || !file || !is_vcpu_file(file))
		return 0;
	key.vcpu = vcpu = BPF_CORE_READ(file, private_data);
	/* A child of the VMM inherits the descriptor but cannot use it. */
	if (BPF_CORE_READ(vcpu, kvm, mm) != BPF_CORE_READ(task, mm))
		return 0;

	dump_stamp(&out.record, PTWHO_RECORD_VCPU, sizeof(*state));
	if (!identify(state, vcpu, false, task, false))
		return 0;
	state->tid = BPF_CORE_READ(vcpu, pid, numbers[0].nr);
	state->tsc_offset = (__s64)BPF_CORE_READ(vcpu, arch.l1_tsc_offset);
	state->tsc_ratio = BPF_CORE_READ(vcpu, arch.l1_tsc_scaling_ratio);
	bpf_map_update_elem(&vcpus, &key, &out.known, BPF_NOEXIST);
	dump_write(ctx->meta, &out.record, sizeof(*state));
	dump_vcpu_thread(ctx->meta, vcpu, state->tid);

	/* L2's clock can be read only while L2 runs, so repeat what its last entry saw. */
	key.nested = true;
	l2 = bpf_map_lookup_elem(&vcpus, &key);
	if (l2 && l2->vcpu.vmcs == vmcs_of(vcpu, true)) {
		*state = l2->vcpu;
		dump_write(ctx->meta, &out.record, sizeof(*state));
	}
	return 0;
}
