/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One CPU's trace: its rings, its registers and the timer that publishes what it wrote.
 *
 * While a stream runs, its state changes only on its own CPU with interrupts off, so the tick takes
 * no lock. Callers keep the CPU of a running stream online, and make one change at a time.
 */
#ifndef PTWHO_STREAM_H
#define PTWHO_STREAM_H

#include <linux/hrtimer.h>
#include <linux/irq_work.h>
#include <linux/wait.h>

#include "area.h"
#include "ring.h"
#include "rtit.h"

/* How far read() has come. */
struct stream_cursor {
	u64 mark;
	u32 bytes;
	bool sent_gap;
	bool sent_cpu;
};

struct stream {
	const struct ptwho_config *config;
	struct ptwho_cpu_info cpu;
	struct perf_event *claim;

	struct area control_area, mark_area, trace_area, table_area;
	struct ptwho_control *control;
	struct ring ring;
	struct topa topa;
	struct rtit rtit;

	struct hrtimer timer;
	bool running;			 /* the timer is armed */
	bool tracing;			 /* we have set TraceEn */
	enum ptwho_clock_kind next_kind; /* of the next mark */
	enum ptwho_gap_cause next_gap;
	enum ptwho_gap_cause last_gap;
	struct ptwho_counters counters;

	u64 published; /* the head for readers in the kernel; the mapped one is writable */
	u64 due;       /* poll() reports the stream until the reader's tail gets here */
	struct irq_work wakeup;
	wait_queue_head_t *readers;

	struct stream_cursor cursor;
};

/* Checks @config against @cpu. The stream has no memory and no claim yet. */
struct stream *stream_create(unsigned int cpu, const struct ptwho_config *config,
			     wait_queue_head_t *readers, struct ptwho_refusal *refusal);
/* What it could take with a ring of @ring_bytes, should memory be found in single pages only. */
u64 stream_most_memory(const struct stream *stream, u64 ring_bytes);
int stream_alloc_rings(struct stream *stream);
/* The stream must not be running. */
void stream_destroy(struct stream *stream);

/*
 * Returns 0 if the CPU now traces. If not, the stream runs all the same: it reports a gap and tries
 * again at each tick.
 */
int stream_start(struct stream *stream);
void stream_stop(struct stream *stream);
void stream_flush(struct stream *stream);
void stream_hold(struct stream *stream);
void stream_release(struct stream *stream);

/* These need no lock. */
bool stream_is_due(const struct stream *stream);
void stream_describe(const struct stream *stream, struct ptwho_stream_info *info);

static inline u64 stream_head(const struct stream *stream)
{
	/* Pairs with the release in publish(). */
	return smp_load_acquire(&stream->published);
}

#endif /* PTWHO_STREAM_H */
