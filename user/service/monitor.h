/* SPDX-License-Identifier: MIT */
/*
 * The analysis stage: batches into views, and those into the metrics, the history and each
 * watcher. It also fires the triggers.
 */
#ifndef SERVICE_MONITOR_H
#define SERVICE_MONITOR_H

#include "service/metrics.h"

/* A watcher that has stopped asking loses its interval once that has this many of either. */
#define WATCHER_MAX_ROWS  65536
#define WATCHER_MAX_HOLDS 262144

/* Start from all zeros. */
struct watcher {
	struct view view;
	struct watcher *next;
	bool watching;
};

struct monitor;

int monitor_new(const struct collector_config *config, struct triggers *triggers,
		struct history_writer *history, notice_handler *notify, struct monitor **ret);
/* Accepts NULL. */
void monitor_free(struct monitor *monitor);

/* For its stage. */
stage_worker monitor_work;
void monitor_finish(void *monitor);

/* The rest are for any thread that can wait for the analysis of one batch. */
void monitor_configure(struct monitor *monitor, const struct collector_config *config);

/* As client_view(). */
int monitor_view(struct monitor *monitor, struct watcher *watcher, struct view *ret);
void monitor_unwatch(struct monitor *monitor, struct watcher *watcher);

/* @to should be in memory. */
int monitor_print_metrics(struct monitor *monitor, const struct health *health, FILE *to);

#endif /* SERVICE_MONITOR_H */
