/* SPDX-License-Identifier: MIT */
/* Sums views into counters, and prints those in Prometheus's text format. See docs/metrics.md. */
#ifndef SERVICE_METRICS_H
#define SERVICE_METRICS_H

#include <stdio.h>

#include "service/archive.h"
#include "service/counters.h"
#include "service/triggers.h"
#include "stats/view.h"

/* The collector's own figures, for the metrics and for systemd's status line. */
struct health {
	struct stage_figures stages[STAGES]; /* .dropped includes the archive's */
	struct archive_figures archive;
	struct recorder_figures recorder;
	struct trigger_figures triggers;
	uint64_t trace_bytes;
};

struct metrics {
	size_t most_vms, most_processes;
	struct ptwho_host host;
	struct view_sums sums;
	struct view_cpu cpus; /* the sum of all CPUs */
	struct counters vms, processes;
};

/* The caller sets .most_vms and .most_processes afterwards. */
void metrics_init(struct metrics *metrics);
void metrics_done(struct metrics *metrics);

/* These return 0 or -ENOMEM. */
int metrics_add(struct metrics *metrics, const struct view *view);
int metrics_print(struct metrics *metrics, const struct health *health, FILE *to);

#endif /* SERVICE_METRICS_H */
