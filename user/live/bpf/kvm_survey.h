/* SPDX-License-Identifier: MIT */
/*
 * A program that user space runs to learn of a sampler's vCPU, and that ties the vCPU's thread to
 * the sampler. A part of kvm.bpf.c, which includes it after its map of vCPUs.
 */
#ifndef LIVE_BPF_KVM_SURVEY_H
#define LIVE_BPF_KVM_SURVEY_H

#include "live/bpf/kvm_samples.h"

#define SLOT_BUCKETS 128

/* LSTAR's place in vmx_uret_msrs_list. The search for the kernel fails if that ever changes. */
#define URET_LSTAR 1

/* KVM_MEM_READONLY and KVM_MEMSLOT_INVALID */
#define UNUSABLE_SLOT (1u << 1 | 1u << 16)

struct vcpu_survey survey;
struct guest_slot surveyed_slots[MAX_SURVEYED_SLOTS];

struct vcpu_search {
	__u64 vm_id, found;
	__u32 vcpu_id;
};

static long match_vcpu(void *map, const struct vcpu_key *key, const struct known_vcpu *known,
		       struct vcpu_search *search)
{
	if (key->nested || known->vcpu.vm_id != search->vm_id ||
	    known->vcpu.vcpu != search->vcpu_id)
		return 0;
	search->found = (__u64)key->vcpu;
	return 1;
}

/* Not on the stack: older verifiers take what is there to be the same in each round of a loop. */
static struct {
	__u64 buckets, node;
	__u64 node_offset; /* in a slot */
	__u32 bucket;
} slot_search;

/* Each call takes one slot, or one bucket of KVM's hash table. */
static long take_slot(__u32 round, void *unused)
{
	const struct kvm_memory_slot *slot = (void *)slot_search.node - slot_search.node_offset;
	const struct hlist_node *node = (void *)slot_search.node;
	struct guest_slot found;
	__u64 count;

	if (!node) {
		if (slot_search.bucket >= SLOT_BUCKETS)
			return 1;
		bpf_probe_read_kernel(&slot_search.node, sizeof(slot_search.node),
				      (void *)slot_search.buckets +
					      sizeof(void *) * slot_search.bucket++);
		return 0;
	}
	slot_search.node = (__u64)BPF_CORE_READ(node, next);
	found = (struct guest_slot){ BPF_CORE_READ(slot, base_gfn) << 12,
				     BPF_CORE_READ(slot, npages) << 12,
				     BPF_CORE_READ(slot, userspace_addr) };
	if (BPF_CORE_READ(slot, flags) & UNUSABLE_SLOT)
		return 0;
	count = READ_ONCE(survey.slot_count);
	if (count >= MAX_SURVEYED_SLOTS)
		return 1;
	surveyed_slots[count] = found;
	survey.slot_count = count + 1;
	return 0;
}

/* It takes no lock. If the slots change meanwhile, their generation is never this one again. */
static __always_inline void survey_slots(const struct kvm_memslots *slots_now)
{
	slot_search = (typeof(slot_search)){
		(__u64)slots_now + bpf_core_field_offset(struct kvm_memslots, id_hash),
		.node_offset =
			bpf_core_field_offset(struct kvm_memory_slot, id_node) +
			BPF_CORE_READ(slots_now, node_idx) * bpf_core_type_size(struct hlist_node),
	};

	bpf_loop(SLOT_BUCKETS + MAX_SURVEYED_SLOTS, take_slot, NULL, 0);
}

static __always_inline void survey_registers(const struct kvm_vcpu *vcpu)
{
	const struct kvm *kvm = BPF_CORE_READ(vcpu, kvm);
	const struct kvm_memslots *slots_now = BPF_CORE_READ(kvm, memslots[0]);
	const struct vcpu_vmx *vmx = (const void *)vcpu;

	survey.is_found = true;
	if (bpf_core_field_exists(kvm->arch.vm_type))
		survey.vm_type = BPF_CORE_READ(kvm, arch.vm_type);
	survey.lstar = BPF_CORE_READ(vmx, guest_uret_msrs[URET_LSTAR].data);
	survey.cr3 = BPF_CORE_READ(vcpu, arch.cr3);
	survey.cr4 = BPF_CORE_READ(vcpu, arch.cr4);
	survey.anchor = anchor_of(BPF_CORE_READ(vcpu, arch.st.msr_val),
				  BPF_CORE_READ(vcpu, arch.pv_eoi.msr_val));
	survey.generation = BPF_CORE_READ(slots_now, generation);
	if (survey.with_slots)
		survey_slots(slots_now);
}

SEC("raw_tp")
int survey_vcpu(void *ctx)
{
	__u32 index = survey.sampler;
	struct sampler *sampler = bpf_map_lookup_elem(&samplers, &index);
	const struct known_vcpu *known;
	struct vcpu_thread *thread;
	struct vcpu_key key = {};
	const __u32 *thread_index;

	if (!sampler)
		return 0;
	if (!sampler->vcpu) {
		struct vcpu_search search = { sampler->vm_id, 0, sampler->vcpu_id };

		bpf_for_each_map_elem(&vcpus, match_vcpu, &search, 0);
		sampler->vcpu = search.found;
	}
	key.vcpu = (const void *)sampler->vcpu;
	known = bpf_map_lookup_elem(&vcpus, &key);
	if (!known || known->vcpu.vm_id != sampler->vm_id)
		return 0;
	survey_registers(key.vcpu);
	thread_index = find_thread_index(known->vcpu.tid);
	thread = thread_index ? thread_at(*thread_index) : NULL;
	if (thread && thread->sampler != index + 1)
		thread->sampler = index + 1;
	return 0;
}

#endif /* LIVE_BPF_KVM_SURVEY_H */
