/* SPDX-License-Identifier: MIT */
/*
 * Reads at a VM exit which task the guest was running, for --introspect. A part of kvm.bpf.c.
 *
 * The hook runs in the VMM's thread, so the guest's memory is user memory here. The helper that
 * reads it never faults a page in. Every address is held against the guest's memory slots first.
 */
#ifndef LIVE_BPF_KVM_SAMPLES_H
#define LIVE_BPF_KVM_SAMPLES_H

#include "live/bpf/kvm.h"
#include "live/bpf/kvm_threads.h"
#include "live/bpf/sampler.h"

/* A state that does not change is sent again this often. */
#define SAMPLE_AGAIN_NS 10000000

/* From a fork's new mm to its task's place in the list. */
#define LONGEST_FORK_NS 5000000

#define KVM_MSR_ENABLED 1ull

#define EXIT_EXTERNAL_INTERRUPT 1
#define EXIT_PREEMPTION_TIMER	52

/* In kvm_exits.h. */
static __always_inline void read_exit_reason(__u32 *to, const struct kvm_vcpu *vcpu);

const volatile bool wants_samples;

/* User space gives it its size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct sampler));
} samplers SEC(".maps");

/* The physical address of a per-CPU variable of the guest, or 0. A reset or kexec clears it. */
static __always_inline __u64 anchor_of(__u64 steal_time, __u64 pv_eoi)
{
	if (steal_time & KVM_MSR_ENABLED)
		return steal_time - KVM_MSR_ENABLED;
	return pv_eoi & KVM_MSR_ENABLED ? pv_eoi - KVM_MSR_ENABLED : 0;
}

/* No field is read that lies further into its struct than this. */
#define OBJECT_BYTES (17u << 10)

/*
 * Where the VMM has the struct at a virtual address of the guest, or 0. Being global, it is
 * verified once and not for each call.
 */
__noinline __u64 find_guest_object(__u32 index, __u64 address)
{
	const struct sampler *sampler = bpf_map_lookup_elem(&samplers, &index);
	__u64 physical;

	if (!sampler || !address)
		return 0;
	physical = guest_physical(&sampler->layout, address);
#pragma nounroll
	for (int i = 0; i < MAX_GUEST_SLOTS; i++) {
		const struct guest_slot *slot = &sampler->slots.slots[i];

		if (slot->bytes < OBJECT_BYTES)
			break;
		if (physical - slot->start <= slot->bytes - OBJECT_BYTES)
			return slot->host_address + (physical - slot->start);
	}
	return 0;
}

static __always_inline bool read_field(void *to, __u32 size, __u64 object, __u16 offset)
{
	return object && !bpf_probe_read_user(to, size, (void *)(object + offset));
}

/* 0 if it cannot be read. */
static __always_inline __u64 field_of(__u64 object, __u16 offset)
{
	__u64 word;

	return read_field(&word, sizeof(word), object, offset) ? word : 0;
}

/* How often a task has been switched out, or all ones if that is not known. */
static __always_inline __u64 switches_of(const struct guest_layout *layout, __u64 task)
{
	__u64 counts[2];

	if (!layout_counts_switches(layout) ||
	    !read_field(counts, sizeof(counts), task, layout->task.nvcsw))
		return ~0ull;
	return counts[0] + counts[1];
}

/*
 * A task that exits gives up its mm, and keeps it only as its active_mm. Once it has been switched
 * out, that may be another's.
 */
static __always_inline bool owns_active_mm(const struct guest_layout *layout, __u64 task,
					   __u64 active_mm)
{
	__u64 mm;

	if (!read_field(&mm, sizeof(mm), task, layout->task.mm))
		return false;
	if (mm)
		return mm == active_mm;
	return !switches_of(layout, task);
}

static __always_inline void describe_process(struct guest_sample *sample, __u32 index,
					     const struct guest_layout *layout,
					     const struct sampled_state *state, __u64 task)
{
	__u64 leader = field_of(task, layout->task.group_leader);
	__u64 parent = field_of(task, layout->task.real_parent), process = task;

	__builtin_memcpy(sample->comm, state->comm, sizeof(sample->comm));
	__builtin_memcpy(sample->thread_comm, state->comm, sizeof(sample->comm));
	if (!read_field(&sample->pid, sizeof(sample->pid), task, layout->task.tgid) || !parent)
		return;
	sample->tid = sample->pid;
	if (!sample->pid || parent == layout->kthreadd || state->task == layout->kthreadd) {
		sample->flags = SAMPLE_KERNEL;
		return;
	}
	/* A vfork child only borrows its parent's space. */
	if (!owns_active_mm(layout, task, state->active_mm) ||
	    field_of(find_guest_object(index, parent), layout->task.mm) == state->active_mm)
		return;
	if (leader != state->task) {
		sample->tid = (__s32)field_of(task, layout->task.pid);
		process = find_guest_object(index, leader);
		if (!read_field(sample->comm, sizeof(sample->comm), process, layout->task.comm))
			return;
	}
	sample->flags = SAMPLE_OWNS_MM;
	if (layout->task.start_time)
		sample->born = field_of(process, layout->task.start_time);
	if (layout->task.cgroups)
		sample->cgroup =
			field_of(find_guest_object(index, field_of(process, layout->task.cgroups)),
				 layout->cgroup.dfl_cgrp);
}

static __always_inline void describe_guest(struct guest_sample *sample, __u32 index,
					   const struct guest_layout *layout,
					   const struct sampled_state *state, __u64 task)
{
	__u64 mm = find_guest_object(index, state->active_mm);
	__u64 pgd = field_of(mm, layout->mm.pgd);

	sample->last_mm_id = state->last_mm_id;
	if (pgd) {
		sample->space.root = guest_physical(layout, pgd);
		sample->space.id = field_of(mm, layout->mm.ctx_id);
	}
	describe_process(sample, index, layout, state, task);
}

static __always_inline bool is_same_state(const struct sampled_state *a,
					  const struct sampled_state *b)
{
	return !((a->task ^ b->task) | (a->active_mm ^ b->active_mm) |
		 (a->last_mm_id ^ b->last_mm_id) | (a->comm[0] ^ b->comm[0]) |
		 (a->comm[1] ^ b->comm[1]) | (a->switches ^ b->switches));
}

static __always_inline bool may_sample(struct sampler *sampler, const struct vcpu_thread *thread,
				       const struct kvm_vcpu *vcpu)
{
	if (!sampler->armed || sampler->vm_id != thread->exit.vm_id ||
	    sampler->vcpu_id != thread->exit.vcpu || thread->exit.flags & PTWHO_VCPU_NESTED)
		return false;
	/* Without KASLR the next boot has the same anchor, so a change must be remembered. */
	if (sampler->anchor != anchor_of(vcpu->arch.st.msr_val, vcpu->arch.pv_eoi.msr_val))
		sampler->was_reset = true;
	return !sampler->was_reset && sampler->generation == vcpu->kvm->memslots[0]->generation &&
	       sampler->head - READ_ONCE(sampler->tail) < SAMPLER_QUEUE - 1;
}

static __always_inline void send_sample(struct sampler *sampler)
{
	/* x86 keeps stores in order. Pairs with the acquiring load in sampler_take(). */
	barrier();
	WRITE_ONCE(sampler->head, sampler->head + 1);
}

/*
 * A forked child may live and die without an exit of its own, but its parent has one when it wakes
 * the child's CPU. The child is then last in the list of tasks. It may be running, so its mm is
 * read before the mm's fields and again after them.
 */
static __always_inline void sample_newest(struct sampler *sampler, __u32 index, __u64 now)
{
	const struct guest_layout *layout = &sampler->layout;
	struct guest_sample *sample = &sampler->queue[sampler->head % SAMPLER_QUEUE];
	struct sampled_state state = { .last_mm_id = sampler->state.last_mm_id };
	__u64 task;

	state.task = field_of(find_guest_object(index, layout->init_task), layout->task.tasks + 8) -
		     layout->task.tasks;
	if (state.task == sampler->newest_task)
		return;
	sampler->newest_task = state.task;
	task = find_guest_object(index, state.task);
	state.active_mm = field_of(task, layout->task.mm);
	if (!state.active_mm ||
	    !read_field(state.comm, sizeof(state.comm), task, layout->task.comm))
		return;
	*sample = (struct guest_sample){ .time = now };
	describe_guest(sample, index, layout, &state, task);
	if (!(sample->flags & SAMPLE_OWNS_MM))
		return;
	if (sample->space.id == state.last_mm_id)
		sampler->seeks_newest_until = 0;
	sample->flags |= SAMPLE_NEWEST;
	send_sample(sampler);
}

static __always_inline void note_kernel_thread(struct sampler *sampler, struct guest_sample *sample,
					       __u64 task, bool stayed, const struct kvm_vcpu *vcpu)
{
	bool is_kernel = sample->flags & SAMPLE_KERNEL;
	__u32 reason;

	if (is_kernel && sampler->kernel_task != sampler->state.task)
		sampler->state.switches = switches_of(&sampler->layout, task);
	sampler->kernel_task = is_kernel ? sampler->state.task : 0;
	if (!is_kernel)
		return;
	read_exit_reason(&reason, vcpu);
	if (stayed)
		sample->flags |= SAMPLE_UNSWITCHED;
	if (reason == EXIT_EXTERNAL_INTERRUPT || reason == EXIT_PREEMPTION_TIMER)
		sample->flags |= SAMPLE_INTERRUPTED;
}

static __always_inline void sample_guest(__u32 cpu, const struct vcpu_thread *thread,
					 const struct kvm_vcpu *vcpu)
{
	__u32 index = thread->sampler - 1;
	struct sampler *sampler = bpf_map_lookup_elem(&samplers, &index);
	struct guest_sample *sample;
	struct sampled_state state;
	__u64 now, task, previous;

	if (!sampler || !may_sample(sampler, thread, vcpu))
		return;
	now = bpf_ktime_get_ns();
	state.task = field_of(sampler->current, 0);
	task = find_guest_object(index, state.task);
	if (!read_field(&state.last_mm_id, sizeof(state.last_mm_id), sampler->last_mm_id, 0) ||
	    !read_field(&state.active_mm, sizeof(state.active_mm), task,
			sampler->layout.task.active_mm) ||
	    !read_field(state.comm, sizeof(state.comm), task, sampler->layout.task.comm))
		return;

	state.switches =
		state.task == sampler->kernel_task ? switches_of(&sampler->layout, task) : 0;

	previous = sampler->sequence + 1 == thread->exit.sequence ? sampler->last_exit : 0;
	sampler->sequence = thread->exit.sequence;
	sampler->last_exit = now;
	if (state.last_mm_id != sampler->state.last_mm_id) {
		sampler->seeks_newest_until = now + LONGEST_FORK_NS;
		sampler->newest_task = 0;
	}
	if (!is_same_state(&state, &sampler->state) ||
	    now - sampler->last_sent >= SAMPLE_AGAIN_NS) {
		bool stayed = previous && state.task == sampler->kernel_task &&
			      state.switches == sampler->state.switches;

		sampler->state = state;
		sampler->last_sent = now;
		sample = &sampler->queue[sampler->head % SAMPLER_QUEUE];
		*sample = (struct guest_sample){
			now,	    thread->exit.entered,    previous,
			.cpu = cpu, .vcpu = sampler->number, .serial = sampler->serial++
		};
		sample->halts = vcpu->stat.halt_exits;
		describe_guest(sample, index, &sampler->layout, &state, task);
		note_kernel_thread(sampler, sample, task, stayed, vcpu);
		send_sample(sampler);
		if (sample->flags & SAMPLE_OWNS_MM && sample->space.id == state.last_mm_id)
			sampler->seeks_newest_until = 0;
	}
	if (now < sampler->seeks_newest_until)
		sample_newest(sampler, index, now);
}

#endif /* LIVE_BPF_KVM_SAMPLES_H */
