/* SPDX-License-Identifier: MIT */
/* Sums views into counters, and prints those in Prometheus's text format. See docs/metrics.md. */
#ifndef SERVICE_METRICS_H
#define SERVICE_METRICS_H

#include <stdio.h>

#include "service/archive.h"
#include "service/counters.h"
#include "service/history_writer.h"
#include "service/namesakes.h"
#include "service/triggers.h"
#include "stats/view.h"

/* The collector's own figures, for the metrics and for systemd's status line. */
struct health {
	struct stage_figures stages[STAGES]; /* .dropped includes the archive's */
	struct archive_figures archive;
	struct recorder_figures recorder;
	struct trigger_figures triggers;
	struct history_figures history;
	uint64_t trace_bytes;
};

enum metrics_table {
	METRICS_VMS,
	METRICS_PROCESSES,
	METRICS_CGROUPS,
	METRICS_HOLDERS, /* a VM, and who had its CPU */
	METRICS_QUOTAS,	 /* a VM, and the cgroup that throttled it */
	METRICS_TABLES
};

struct metrics {
	struct ptwho_host host;
	struct view_sums sums;
	struct view_cpu cpus; /* the sum of all CPUs */
	struct counters tables[METRICS_TABLES];
	size_t places[METRICS_TABLES];
	struct namesakes namesakes;
};

/* Call metrics_configure() afterwards. */
void metrics_init(struct metrics *metrics);
void metrics_done(struct metrics *metrics);
void metrics_configure(struct metrics *metrics, const struct metrics_config *config);

/* These return 0 or -ENOMEM. @owners are those at the view's end. */
int metrics_add(struct metrics *metrics, const struct view *view, const struct owners *owners);
int metrics_print(struct metrics *metrics, const struct health *health, FILE *to);

#endif /* SERVICE_METRICS_H */
