/* SPDX-License-Identifier: MIT */
/*
 * How a BPF program sends a record. There are three ways, and none wakes the reader:
 *
 *   ring_begin(), ring_end()
 *	From any context, of any size. All CPUs share the ring and its lock, so this is for what
 *	happens seldom.
 *   cpu_queue_begin(), cpu_queue_end()
 *	For hot hooks that run with interrupts off. Each CPU has its own queue and takes no lock,
 *	and a flood there drops nothing from the ring.
 *   dump_write()
 *	From an iterator, which waits for its reader and drops nothing.
 *
 * The begin calls return the payload to fill, all of it, or NULL after counting a drop.
 */
#ifndef LIVE_BPF_EMIT_H
#define LIVE_BPF_EMIT_H

#include "live/bpf/kernel.h"
#include "live/bpf/shared.h"

#define READ_ONCE(x)	     (*(volatile typeof(x) *)&(x))
#define WRITE_ONCE(x, value) (*(volatile typeof(x) *)&(x) = (value))

/* sideband_load() replaces these three with the maps that all objects share. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct cpu_queue));
} cpu_queues SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct slot));
} slots SEC(".maps");

struct kernel_layout layout;

static __always_inline __u64 physical(__u64 address)
{
	if (address >= START_KERNEL_MAP)
		return address - START_KERNEL_MAP + layout.phys_base;
	return address - layout.page_offset_base;
}

/* Fills in a record's header, with the time, the CPU and the running thread. */
static __always_inline void stamp(struct ptwho_record *record, __u16 type, __u32 size)
{
	__u64 ids = bpf_get_current_pid_tgid();

	record->size = size;
	record->type = type;
	record->version = 0;
	record->cpu = bpf_get_smp_processor_id();
	record->reserved = 0;
	record->time = bpf_ktime_get_ns();
	record->pid = (__s32)(ids >> 32);
	record->tid = (__s32)ids;
}

static __always_inline struct cpu_queue *find_cpu_queue(__u32 index)
{
	return bpf_map_lookup_elem(&cpu_queues, &index);
}

static __always_inline void count_drop(struct cpu_queue *cpu_queue)
{
	if (!cpu_queue)
		return;
	if (READ_ONCE(cpu_queue->drops.count) == READ_ONCE(cpu_queue->drops.reported))
		WRITE_ONCE(cpu_queue->drops.since, bpf_ktime_get_ns());
	__sync_fetch_and_add(&cpu_queue->drops.count, 1);
}

static __always_inline void *ring_begin(__u16 type, __u32 size)
{
	struct ptwho_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record) + size, 0);

	if (!record) {
		count_drop(find_cpu_queue(SHARED_QUEUE));
		return NULL;
	}
	/* Read the clock after reserving, so a drain sees every record dated before it began. */
	stamp(record, type, size);
	return record + 1;
}

static __always_inline void ring_end(void *payload)
{
	bpf_ringbuf_submit((struct ptwho_record *)payload - 1, BPF_RB_NO_WAKEUP);
}

/* NULL on a CPU that is not watched. */
static __always_inline struct cpu_queue *this_cpu_queue(void)
{
	struct cpu_queue *cpu_queue = find_cpu_queue(QUEUE_OF_CPU(bpf_get_smp_processor_id()));

	return cpu_queue && cpu_queue->slots ? cpu_queue : NULL;
}

/* The slot at the head, whether or not it is free. */
static __always_inline struct slot *head_slot(const struct cpu_queue *cpu_queue)
{
	__u32 index = cpu_queue->first + (cpu_queue->head & (cpu_queue->slots - 1));

	return bpf_map_lookup_elem(&slots, &index);
}

/* The size is at most SLOT_PAYLOAD_BYTES. */
static __always_inline void *cpu_queue_begin(struct cpu_queue *cpu_queue, __u16 type, __u32 size)
{
	struct slot *slot = head_slot(cpu_queue);

	if (!slot || cpu_queue->head - READ_ONCE(cpu_queue->tail) >= cpu_queue->slots) {
		count_drop(cpu_queue);
		return NULL;
	}
	stamp(&slot->record, type, size);
	return slot->payload;
}

static __always_inline void cpu_queue_end(struct cpu_queue *cpu_queue)
{
	/* x86 keeps stores in order. Pairs with the acquiring load in drain_cpu_queue(). */
	barrier();
	WRITE_ONCE(cpu_queue->head, cpu_queue->head + 1);
}

/* Call it before reading the state, so that a change in between is the later record and wins. */
static __always_inline void dump_stamp(struct ptwho_record *record, __u16 type, __u32 size)
{
	*record = (struct ptwho_record){
		.size = size,
		.type = type,
		.cpu = PTWHO_NO_CPU,
		.time = bpf_ktime_get_ns(),
	};
}

/* The payload follows the record in memory. */
static __always_inline void dump_write(struct bpf_iter_meta *meta, struct ptwho_record *record,
				       __u32 size)
{
	bpf_seq_write(meta->seq, record, sizeof(*record) + size);
}

#endif /* LIVE_BPF_EMIT_H */
