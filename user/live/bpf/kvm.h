/* SPDX-License-Identifier: MIT */
/* KVM's types, in the manner of kernel.h. Those of VMX are in kvm_intel's BTF. */
#ifndef LIVE_BPF_KVM_H
#define LIVE_BPF_KVM_H

#include "live/bpf/kernel.h"

#define EXIT_REASON_HLT	  12
#define EXIT_REASON_MWAIT 36
#define KVM_X86_TDX_VM	  5
#define EFER_LMA	  0x400

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
	int nr;
};

struct hlist_head {
	struct hlist_node *first;
};

struct pid {
	struct hlist_head tasks[1];
	struct upid numbers[1];
};

struct kvm_arch {
	__u8 vm_type; /* since 6.8 */
};

struct kvm_memory_slot {
	struct hlist_node id_node[2];
	__u64 base_gfn;
	unsigned long npages;
	unsigned long userspace_addr;
	__u32 flags;
};

struct kvm_memslots {
	__u64 generation;
	struct hlist_head id_hash[1];
	int node_idx;
};

struct kvm {
	struct kvm_memslots *memslots[1];
	struct mm_struct *mm;
	struct {
		struct {
			int counter;
		} refs;
	} users_count;
	struct kvm_arch arch;
};

struct kvm_vcpu_arch {
	__u64 efer;
	unsigned long cr3, cr4;
	struct {
		__u64 msr_val;
	} st, pv_eoi;
	__u64 l1_tsc_offset;
	__u64 l1_tsc_scaling_ratio;
	__u64 tsc_offset; /* this and the ratio are L2's while L2 runs */
	__u64 tsc_scaling_ratio;
};

struct kvm_vcpu_stat_generic {
	__u64 blocking;
};

struct kvm_vcpu_stat {
	struct kvm_vcpu_stat_generic generic;
	__u64 halt_exits;
	__u64 guest_mode; /* the vCPU is running a nested guest (L2) */
};

struct kvm_vcpu {
	struct kvm *kvm;
	int vcpu_id;  /* chosen by the VMM; it is the APIC id too */
	int vcpu_idx; /* counts the VM's vCPUs in the order of their creation */
	struct pid *pid;
	struct kvm_vcpu_arch arch;
	struct kvm_vcpu_stat stat;
};

struct loaded_vmcs {
	void *vmcs;
};

struct nested_vmx {
	struct loaded_vmcs vmcs02;
};

union vmx_exit_reason {
	__u32 full;
};

struct vcpu_vt {
	union vmx_exit_reason exit_reason;
};

struct vmx_uret_msr {
	__u64 data;
};

/* It begins with its kvm_vcpu. */
struct vcpu_vmx {
	struct vmx_uret_msr guest_uret_msrs[2];
	union vmx_exit_reason exit_reason; /* until 6.15 */
	struct vcpu_vt vt;
	struct loaded_vmcs vmcs01;
	struct nested_vmx nested;
};

#pragma clang attribute pop

/* The thread that last ran it. NULL before its first run, and after that thread's end. */
static __always_inline const struct task_struct *thread_of_vcpu(const struct kvm_vcpu *vcpu)
{
	const char *link = (const char *)BPF_CORE_READ(vcpu, pid, tasks[0].first);

	if (!link)
		return NULL;
	return (const void *)(link - bpf_core_field_offset(struct task_struct, pid_links));
}

#endif /* LIVE_BPF_KVM_H */
