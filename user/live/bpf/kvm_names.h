/* SPDX-License-Identifier: MIT */
/* What a VMM calls its VM and its vCPUs. A part of kvm.bpf.c. */
#ifndef LIVE_BPF_KVM_NAMES_H
#define LIVE_BPF_KVM_NAMES_H

#include "live/bpf/emit.h"
#include "live/bpf/kvm.h"
#include "live/bpf/thread.h"

#define MAX_VCPU_DIGITS 4 /* KVM_MAX_VCPUS is at most 4096 */

#define begins_with(text, prefix) (!bpf_strncmp(text, sizeof(prefix) - 1, prefix))

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, VMM_COMMANDS);
	__type(key, __u32);
	__type(value, struct vmm_command_copy);
} vmm_commands SEC(".maps");

/* Keeps the running process's command line, since /proc may have lost it by the next drain. */
static __always_inline void copy_command(__u64 vm_id)
{
	const struct task_struct *task = bpf_get_current_task_btf();
	__u64 start = BPF_CORE_READ(task, mm, arg_start);
	__u64 size = BPF_CORE_READ(task, mm, arg_end) - start;
	__u32 index = vm_id % VMM_COMMANDS;
	struct vmm_command_copy *copy = bpf_map_lookup_elem(&vmm_commands, &index);

	if (!copy)
		return;
	WRITE_ONCE(copy->vm_id, 0);
	WRITE_ONCE(copy->size, size);
	if (size > VMM_COMMAND_BYTES)
		size = VMM_COMMAND_BYTES;
	/* Otherwise clang may check one copy of the size and pass another, unchecked one. */
	barrier_var(size);
	/* This fails if a page is swapped out. The reader then turns to /proc. */
	if (!bpf_probe_read_user(copy->arguments, size, (const void *)start))
		WRITE_ONCE(copy->vm_id, vm_id);
}

/* The n of a thread called "CPU n/KVM", or -1. */
static __always_inline int number_in_name(const struct task_struct *thread)
{
	char comm[PTWHO_COMM_BYTES] = {};
	const char *digits = comm + sizeof("CPU ") - 1;
	int number = 0;

	if (thread)
		copy_comm(comm, thread, SELDOM);
	if (!begins_with(comm, "CPU "))
		return -1;
#pragma unroll
	for (int i = 0; i <= MAX_VCPU_DIGITS; i++) {
		if (i && digits[i] == '/')
			return number;
		if (digits[i] < '0' || digits[i] > '9')
			break;
		number = 10 * number + digits[i] - '0';
	}
	return -1;
}

/*
 * The number that libvirt and the guest use. KVM has two, and neither is always that one:
 *
 * - vcpu_id is the APIC id under QEMU and cloud-hypervisor, and has holes unless the counts of
 *   cores and threads are powers of two. The other VMMs pass the number itself.
 * - vcpu_idx follows the order of creation. Those two VMMs keep that order, unless a vCPU is
 *   plugged into QEMU out of turn. crosvm does not: each of its threads creates its own vCPU.
 *
 * With debug-threads=on, which libvirt and Proxmox set, QEMU puts the number in the thread's name.
 */
static __always_inline __u32 vcpu_number(const struct kvm_vcpu *vcpu, const char *vmm_comm)
{
	int number = number_in_name(thread_of_vcpu(vcpu));

	if (number >= 0)
		return number;
	if (begins_with(vmm_comm, "qemu") || !bpf_strncmp(vmm_comm, sizeof("kvm"), "kvm") ||
	    begins_with(vmm_comm, "cloud-hyper"))
		return BPF_CORE_READ(vcpu, vcpu_idx);
	return BPF_CORE_READ(vcpu, vcpu_id);
}

#endif /* LIVE_BPF_KVM_NAMES_H */
