/* SPDX-License-Identifier: MIT */
/* The memory that kvm_samples.h shares with live/samplers.c. */
#ifndef LIVE_BPF_SAMPLER_H
#define LIVE_BPF_SAMPLER_H

#include "introspect/sample.h"

/* Of one vCPU between two drains. A guest that makes more loses only its own. */
#define SAMPLER_QUEUE 256

#define MAX_SURVEYED_SLOTS 512

/* What is compared at each exit. While it stays the same, so does the rest of a sample. */
struct sampled_state {
	__u64 task, active_mm, last_mm_id;
	__u64 comm[2];
	__u64 switches; /* of a kernel thread; otherwise 0 */
};

/* One vCPU whose guest is sampled. */
struct sampler {
	/* Written by user space. Nothing is read until .generation is KVM's. */
	__u64 generation; /* of the memory slots */
	__u64 vm_id;
	__u64 anchor;
	__u64 current, last_mm_id; /* addresses in the VMM */
	__u32 vcpu_id;
	__u32 number; /* for .vcpu of a sample */
	__u32 armed;
	__u32 reserved;
	struct guest_layout layout;
	struct guest_slots slots;
	__u64 tail;

	/* Written by BPF. */
	__u64 vcpu;
	__u64 head;
	__u64 last_exit; /* at which .state held */
	__u64 last_sent;
	__u32 sequence; /* of that exit */
	__u32 was_reset;
	__u64 serial;
	__u64 seeks_newest_until; /* a new mm was made, whose task may yet be added to the list */
	__u64 newest_task;
	__u64 kernel_task; /* .state.task if that is a kernel thread, or 0 */
	struct sampled_state state;
	struct guest_sample queue[SAMPLER_QUEUE];
};

/* What KVM knows of a sampler's vCPU now. */
struct vcpu_survey {
	__u32 sampler; /* the question */
	__u32 with_slots;

	__u32 is_found;
	__u32 vm_type;
	__u64 lstar, cr3, cr4;
	__u64 anchor;
	__u64 generation;
	__u64 slot_count;
};

#endif /* LIVE_BPF_SAMPLER_H */
