// SPDX-License-Identifier: GPL-2.0
/*
 * Only a position read after clearing TraceEn is exact, and only then may STOP move. So a timer
 * pauses the trace, publishes it and restarts it. No PMI is used: it arrives as an NMI that perf's
 * handler acknowledges first, and it can be misrouted to a guest.
 */
#include "stream.h"

#include <linux/slab.h>
#include <linux/timekeeping.h>
#include <linux/topology.h>

#include "bits.h"
#include "claim.h"
#include "compat.h"
#include "cpu.h"
#include "options.h"
#include "refusal.h"

#define CLOCK_READS 2

/* Stops the CPU. Returns how many bytes it wrote, and sets the gap that follows them. */
static u32 collect(struct stream *stream)
{
	static const enum ptwho_gap_cause gaps[] = {
		[RTIT_WHOLE] = PTWHO_GAP_NONE,	   [RTIT_STOPPED] = PTWHO_GAP_RING_FULL,
		[RTIT_ERROR] = PTWHO_GAP_HW_ERROR, [RTIT_DISABLED] = PTWHO_GAP_DISABLED,
		[RTIT_TAKEN] = PTWHO_GAP_DISABLED,
	};
	u64 room = stream->ring.limit - stream->ring.position;
	struct topa_pointer output;
	enum rtit_outcome outcome;
	s64 size;

	if (!stream->tracing)
		return 0;
	stream->tracing = false;

	outcome = rtit_stop(&stream->rtit, &output);
	stream->next_gap = gaps[outcome];
	if (outcome == RTIT_TAKEN)
		return 0;
	/* Editions of the SDM disagree on the position after a STOP; the region is full in all. */
	if (outcome == RTIT_STOPPED)
		return room;

	size = topa_distance(&stream->topa, stream->ring.position, output);
	if (size < 0 || size > room) {
		stream->next_gap = PTWHO_GAP_HW_ERROR;
		return 0;
	}
	return size;
}

/* An SMI or NMI between the reads would skew the pair by half its length: keep the tighter. */
static void read_clocks(struct ptwho_mark *mark)
{
	u64 least = U64_MAX;

	for (int i = 0; i < CLOCK_READS; i++) {
		u64 before = rdtsc_ordered();
		u64 time = ktime_get_mono_fast_ns();
		u64 width = rdtsc_ordered() - before;

		if (width <= least) {
			least = width;
			mark->time = time;
			mark->tsc = before + width / 2;
		}
	}
	mark->realtime_offset = ktime_mono_to_real(0);
}

static void count_mark(struct stream *stream, const struct ptwho_mark *mark)
{
	struct ptwho_counters *counters = &stream->counters;

	counters->bytes += mark->size;
	if (mark->size || mark->gap != stream->last_gap) {
		counters->gaps_ring_full += mark->gap == PTWHO_GAP_RING_FULL;
		counters->gaps_hw_error += mark->gap == PTWHO_GAP_HW_ERROR;
		counters->gaps_disabled += mark->gap == PTWHO_GAP_DISABLED;
		counters->gaps_offline += mark->gap == PTWHO_GAP_OFFLINE;
	}
	stream->last_gap = mark->gap;
}

/* Pauses the trace and marks the spot. With no slot free, the mark is left to a later tick. */
static bool publish(struct stream *stream, struct ptwho_mark *mark)
{
	struct ring *ring = &stream->ring;

	*mark = (struct ptwho_mark){ .size = collect(stream), .kind = stream->next_kind };
	mark->gap = stream->next_gap;
	read_clocks(mark);

	/* Pairs with the reader's release: it is done with the bytes that we may now overwrite. */
	if (!ring_consume(ring, smp_load_acquire(&stream->control->tail)))
		stream->counters.bad_tails++;
	ring_reclaim(ring);
	if (!ring_publish(ring, mark))
		return false;

	/* Pairs with stream_head(). */
	smp_store_release(&stream->published, ring->head);
	/* Pairs with the acquire of a reader in user space. */
	smp_store_release(&stream->control->head, ring->head);

	count_mark(stream, mark);
	stream->next_kind = PTWHO_CLOCK_TICK;
	stream->next_gap = PTWHO_GAP_NONE;
	return true;
}

static int restart(struct stream *stream)
{
	struct ring *ring = &stream->ring;
	int err;

	ring_reclaim(ring);
	if (!ring_reserve(ring)) {
		stream->next_gap = PTWHO_GAP_RING_FULL;
		return -ENOSPC;
	}

	topa_stop_at(&stream->topa, ring->limit);
	err = rtit_start(&stream->rtit, topa_point(&stream->topa, ring->position));
	if (err)
		stream->next_gap = PTWHO_GAP_DISABLED;
	stream->tracing = !err;
	return err;
}

static void wake(struct stream *stream)
{
	WRITE_ONCE(stream->due, stream->ring.head);
	stream->counters.wakeups++;
	/* On PREEMPT_RT a hard timer must not take the lock of a wait queue. */
	irq_work_queue(&stream->wakeup);
}

/*
 * A reader drains every CPU when it wakes, so on an idle host it wakes about once per latency,
 * however many CPUs there are. One that stalls is not woken again.
 */
static void wake_if_due(struct stream *stream, u64 now)
{
	u64 stale_time = now - min(now, stream->config->latency_ns);

	if (stream->ring.tail >= stream->due && ring_is_due(&stream->ring, stale_time))
		wake(stream);
}

static void wake_readers(struct irq_work *work)
{
	wake_up_interruptible(container_of(work, struct stream, wakeup)->readers);
}

static int tick(struct stream *stream)
{
	struct ptwho_mark mark;
	int err = publish(stream, &mark) ? restart(stream) : -ENOSPC;

	wake_if_due(stream, mark.time);
	return err;
}

static enum hrtimer_restart timer_expired(struct hrtimer *timer)
{
	struct stream *stream = container_of(timer, struct stream, timer);

	tick(stream);
	stream->counters.ticks++;
	if (hrtimer_forward_now(timer, ns_to_ktime(stream->config->tick_ns)) > 1)
		stream->counters.late_ticks++;
	return HRTIMER_RESTART;
}

struct call {
	int (*function)(struct stream *stream);
	struct stream *stream;
	int result;
};

static void run_call(void *argument)
{
	struct call *call = argument;

	call->result = call->function(call->stream);
}

static int on_own_cpu(struct stream *stream, int (*function)(struct stream *stream))
{
	struct call call = { .function = function, .stream = stream };
	int err = smp_call_function_single(stream->cpu.cpu, run_call, &call, true);

	return WARN_ON_ONCE(err) ? err : call.result;
}

/* A stream that does not run has no tick to race with, and its CPU may be offline. */
static void between_ticks(struct stream *stream, int (*function)(struct stream *stream))
{
	if (stream->running)
		on_own_cpu(stream, function);
	else
		function(stream);
}

/* Ticks fall on multiples of the period on all CPUs, so an idle package wakes once for them all. */
static ktime_t first_expiry(u64 period)
{
	return ns_to_ktime((ktime_get_ns() / period + 1) * period);
}

static int start_here(struct stream *stream)
{
	stream->next_kind = PTWHO_CLOCK_START;
	stream->next_gap = stream->ring.head ? PTWHO_GAP_OFFLINE : PTWHO_GAP_NONE;
	stream->running = true;
	hrtimer_start(&stream->timer, first_expiry(stream->config->tick_ns),
		      HRTIMER_MODE_ABS_PINNED_HARD);
	return tick(stream);
}

int stream_start(struct stream *stream)
{
	return stream->running ? 0 : on_own_cpu(stream, start_here);
}

static int stop_here(struct stream *stream)
{
	struct ptwho_mark mark;

	hrtimer_cancel(&stream->timer);
	stream->running = false;

	/* If the start never found a slot, the reader still takes the stream for stopped. */
	if (stream->next_kind != PTWHO_CLOCK_START) {
		stream->next_kind = PTWHO_CLOCK_STOP;
		publish(stream, &mark);
		/* No later tick will tell of these marks, even to a reader that is draining now. */
		if (ring_is_due(&stream->ring, U64_MAX))
			wake(stream);
	}
	rtit_restore(&stream->rtit);
	return 0;
}

void stream_stop(struct stream *stream)
{
	if (stream->running)
		on_own_cpu(stream, stop_here);
}

void stream_flush(struct stream *stream)
{
	if (stream->running)
		on_own_cpu(stream, tick);
}

static int hold_here(struct stream *stream)
{
	/* Tick first: the quarter of the ring that this frees is what the trace goes on in. */
	if (stream->running)
		tick(stream);
	ring_hold(&stream->ring);
	WRITE_ONCE(stream->control->tail, stream->ring.tail);
	return 0;
}

void stream_hold(struct stream *stream)
{
	between_ticks(stream, hold_here);
}

static int release_here(struct stream *stream)
{
	stream->ring.held = false;
	return 0;
}

void stream_release(struct stream *stream)
{
	between_ticks(stream, release_here);
}

bool stream_is_due(const struct stream *stream)
{
	return READ_ONCE(stream->control->tail) < READ_ONCE(stream->due);
}

void stream_describe(const struct stream *stream, struct ptwho_stream_info *info)
{
	*info = (struct ptwho_stream_info){
		.cpu = stream->cpu.cpu,
		.rtit_ctl = stream->rtit.ours.ctl | CTL_TRACE_EN,
		.ring_bytes = stream->ring.bytes,
		.region_bytes = stream->ring.region_bytes,
		.mark_count = stream->ring.mark_count,
		.cpu_info = stream->cpu,
	};
	/* A tick may come between two counters, which does no harm. */
	info->counters = data_race(stream->counters);
	info->counters.msr_faults = READ_ONCE(stream->rtit.faults);
}

static int alloc_tables(struct stream *stream, int node)
{
	const struct area *trace = &stream->trace_area;
	struct topa *topa = &stream->topa;
	int err;

	topa_init(topa, stream->ring.bytes, PAGE_SHIFT + trace->order, stream->ring.single_entry);
	err = area_alloc_mapped(&stream->table_area, topa->tables * PAGE_SIZE, node);
	if (err)
		return err;
	topa->slots = stream->table_area.address;
	topa->table_address = kvmalloc_node(array_size(topa->tables, sizeof(u64)),
					    GFP_KERNEL_ACCOUNT | __GFP_NOWARN, node);
	if (!topa->table_address)
		return -ENOMEM;

	for (u32 i = 0; i < topa->tables; i++)
		topa->table_address[i] = PFN_PHYS(page_to_pfn(stream->table_area.pages[i]));
	for (u32 i = 0; i < topa->regions; i++)
		topa_set_region(topa, i, PFN_PHYS(page_to_pfn(trace->pages[i << trace->order])));
	return 0;
}

u64 stream_most_memory(const struct stream *stream, u64 ring_bytes)
{
	struct topa topa;

	topa_init(&topa, ring_bytes, PAGE_SHIFT, stream->ring.single_entry);
	return ring_bytes + ring_mark_count(ring_bytes) * sizeof(struct ptwho_mark) +
	       topa.tables * PAGE_SIZE;
}

int stream_alloc_rings(struct stream *stream)
{
	struct ring *ring = &stream->ring;
	int node = cpu_to_mem(stream->cpu.cpu);
	int err;

	err = area_alloc(&stream->trace_area, ring->bytes,
			 get_order(ring_region_bytes(ring->bytes, ring->single_entry)), node);
	if (err)
		return err;
	ring->region_bytes = PAGE_SIZE << stream->trace_area.order;

	err = area_alloc_mapped(&stream->mark_area, ring->mark_count * sizeof(*ring->marks), node);
	if (err)
		return err;
	ring->marks = stream->mark_area.address;

	err = area_alloc_mapped(&stream->control_area, PAGE_SIZE, node);
	if (err)
		return err;
	stream->control = stream->control_area.address;

	return alloc_tables(stream, node);
}

struct stream *stream_create(unsigned int cpu, const struct ptwho_config *config,
			     wait_queue_head_t *readers, struct ptwho_refusal *refusal)
{
	struct ptwho_cpu_info info;
	struct stream *stream;
	u64 ctl;
	int err;

	if (cpu_probe(cpu, &info))
		return ERR_PTR(refuse(refusal, PTWHO_REASON_CPU_OFFLINE));
	err = refuse(refusal, cpu_obstacle(&info));
	if (!err)
		err = options_to_ctl(config, &info, &ctl, refusal);
	if (err)
		return ERR_PTR(err);

	stream = kzalloc_node(sizeof(*stream), GFP_KERNEL_ACCOUNT, cpu_to_mem(cpu));
	if (!stream)
		return ERR_PTR(refuse(refusal, PTWHO_REASON_NO_MEMORY));
	stream->config = config;
	stream->cpu = info;
	stream->readers = readers;

	stream->ring.bytes = config->ring_bytes;
	stream->ring.mark_count = ring_mark_count(config->ring_bytes);
	stream->ring.single_entry = !(info.leaf_14_0[ECX] & CAP_TOPA_MULTIPLE);
	stream->ring.overwrite = config->flags & PTWHO_OVERWRITE;

	stream->rtit.cpu = &stream->cpu;
	stream->rtit.ours.ctl = ctl;
	stream->rtit.ours.cr3_match = config->cr3;
	stream->rtit.range_count = config->range_count;
	memcpy(stream->rtit.ours.ranges, config->ranges, sizeof(config->ranges));

	hrtimer_setup(&stream->timer, timer_expired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS_PINNED_HARD);
	init_irq_work(&stream->wakeup, wake_readers);
	return stream;
}

void stream_destroy(struct stream *stream)
{
	irq_work_sync(&stream->wakeup);
	claim_drop(&stream->claim);
	kvfree(stream->topa.table_address);
	area_free(&stream->table_area);
	area_free(&stream->control_area);
	area_free(&stream->mark_area);
	area_free(&stream->trace_area);
	kfree(stream);
}
