/* SPDX-License-Identifier: MIT */
/*
 * The threads that run vCPUs. A part of kvm.bpf.c.
 *
 * They are kept in an array, and a hash table gives a tid's index. Each CPU remembers the index
 * that it used last, so a thread that re-enters its guest needs no hash look-up: that would be a
 * helper call, whereas the verifier inlines a look-up in an array.
 */
#ifndef LIVE_BPF_KVM_THREADS_H
#define LIVE_BPF_KVM_THREADS_H

#include "live/bpf/emit.h"

#define MAX_VCPU_THREADS 16384

/* What may change in a vCPU's record from one entry to the next, in the form that KVM has it. */
struct vcpu_state {
	__u64 tsc_offset;
	__u64 tsc_ratio;
	__u64 efer_lma;
};

struct vcpu_thread {
	__s32 pid;
	__s32 tid; /* 0 while the entry is free */
	/* The vCPU that it last entered. NULL if it ran L2, or if its record found no room. */
	const void *vcpu;
	struct vcpu_state sent; /* as in that record */
	/* Its next exit, as far as the entry tells. The sequence and the drop count carry over. */
	struct ptwho_vm_exit exit;
	__u64 sampler;	  /* 1 more than its index in kvm_samples.h, or 0 */
	__u64 padding[7]; /* so that no two threads write to one cache line */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_VCPU_THREADS);
	__type(key, __u32);
	__type(value, struct vcpu_thread);
} vcpu_threads SEC(".maps");

/* By tid. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_VCPU_THREADS);
	__type(key, __s32);
	__type(value, __u32);
} thread_indexes SEC(".maps");

/* An index is reused as late as possible, since another CPU may still be working with it. */
struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, MAX_VCPU_THREADS);
	__type(value, __u32);
} freed_indexes SEC(".maps");

__u64 indexes_asked_for;

static __always_inline struct vcpu_thread *thread_at(__u32 index)
{
	return bpf_map_lookup_elem(&vcpu_threads, &index);
}

/* NULL unless the thread runs a vCPU. */
static __always_inline const __u32 *find_thread_index(__s32 tid)
{
	return bpf_map_lookup_elem(&thread_indexes, &tid);
}

/* Without its tid, the entry no longer matches on a CPU that remembers the index. */
static __always_inline void free_index(struct vcpu_thread *thread, __u32 index)
{
	thread->tid = 0;
	bpf_map_push_elem(&freed_indexes, &index, 0);
}

/* Does nothing if the thread is already watched, or if there are too many. */
static __always_inline void watch_thread(__s32 tid)
{
	struct vcpu_thread *thread;
	__u64 fresh;
	__u32 index;

	if (!tid || find_thread_index(tid))
		return;
	fresh = __sync_fetch_and_add(&indexes_asked_for, 1);
	index = fresh;
	if (fresh >= MAX_VCPU_THREADS && bpf_map_pop_elem(&freed_indexes, &index))
		return;
	thread = thread_at(index);
	if (!thread)
		return;
	thread->tid = tid;
	thread->vcpu = NULL;
	thread->sampler = 0;
	thread->exit = (struct ptwho_vm_exit){};
	/* A dump on another CPU may have added the thread meanwhile. */
	if (bpf_map_update_elem(&thread_indexes, &tid, &index, BPF_NOEXIST))
		free_index(thread, index);
}

static __always_inline void unwatch_thread(__s32 tid)
{
	const __u32 *found = find_thread_index(tid);
	struct vcpu_thread *thread;
	__u32 index;

	if (!found)
		return;
	index = *found;
	thread = thread_at(index);
	/* Of two CPUs that race here, only one deletes the tid, and so only one frees the index. */
	if (thread && !bpf_map_delete_elem(&thread_indexes, &tid))
		free_index(thread, index);
}

/* Also makes it the thread that the CPU remembers. NULL unless it is watched. */
static __always_inline struct vcpu_thread *find_thread_on(struct cpu_queue *cpu_queue, __s32 tid)
{
	const __u32 *index = find_thread_index(tid);

	if (!index)
		return NULL;
	cpu_queue->vcpu_thread = *index;
	return thread_at(*index);
}

#endif /* LIVE_BPF_KVM_THREADS_H */
