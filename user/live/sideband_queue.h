/* SPDX-License-Identifier: MIT */
/* The reading end of the shared ring and of the per-CPU queues. bpf/emit.h is the writing end. */
#ifndef LIVE_SIDEBAND_QUEUE_H
#define LIVE_SIDEBAND_QUEUE_H

#include "live/sideband.h"

struct bpf_object;
struct sideband_queue;

/* With @cpu_queues false, no CPU is watched. */
int sideband_queue_new(const struct sideband_config *config, bool cpu_queues,
		       struct sideband_queue **ret);
/* Accepts NULL. */
void sideband_queue_free(struct sideband_queue *queue);

/* Gives a BPF object, which must not be loaded yet, these maps in place of its own. */
int sideband_queue_share(const struct sideband_queue *queue, struct bpf_object *object);
/* The first watched CPU from @cpu on, or -1. */
int sideband_queue_next_cpu(const struct sideband_queue *queue, int cpu);

/* Returns as sideband_drain() does. */
int sideband_queue_drain(struct sideband_queue *queue, struct record_sink *sink);
int sideband_queue_drain_cpus(struct sideband_queue *queue, struct record_sink *sink);
/*
 * Sends a record for each queue that has dropped any since the last call, and returns how many. A
 * loss of the shared ring is stated again by each call, until sideband_queue_end_loss().
 */
int sideband_queue_report_drops(struct sideband_queue *queue, struct record_sink *sink);
/* A dump has followed the last report. */
void sideband_queue_end_loss(struct sideband_queue *queue);

/* Empties the queues and forgets their drops. A dump has to follow. */
void sideband_queue_discard(struct sideband_queue *queue);

#endif /* LIVE_SIDEBAND_QUEUE_H */
