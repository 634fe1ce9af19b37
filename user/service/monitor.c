// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "record/progress.h"
#include "record/splice.h"
#include "service/detector.h"
#include "service/history_cutter.h"
#include "service/monitor.h"
#include "util/util.h"

/* On the trace's clock. The viewer holds a row for each identity of this long. */
#define VIEW_PERIOD_NS NSEC_PER_SEC

struct monitor {
	struct record_sink sink;
	pthread_mutex_t turnstile, lock;
	struct progress progress;
	bool gap_due;

	/* The path of a directory's files, so that live totals equal a report's. */
	struct splice *splice;
	struct analysis *analysis;
	struct viewer *viewer;
	uint64_t viewed;
	int error; /* of monitor_finish() */

	struct detector detector;
	struct metrics metrics;
	struct history_cutter cutter;
	struct watcher *watchers;
};

/* A busy stage would otherwise take the lock again before a waiter has woken. */
static void lock(struct monitor *monitor)
{
	pthread_mutex_lock(&monitor->turnstile);
	pthread_mutex_lock(&monitor->lock);
	pthread_mutex_unlock(&monitor->turnstile);
}

static void unlock(struct monitor *monitor)
{
	pthread_mutex_unlock(&monitor->lock);
}

static int share_view(struct monitor *monitor)
{
	struct view view;
	int err = monitor->error ?: viewer_take(monitor->viewer, &view);

	if (err)
		return err;
	monitor->viewed = analysis_now(monitor->analysis);
	detector_see_view(&monitor->detector, &view);
	err = metrics_add(&monitor->metrics, &view, analysis_owners(monitor->analysis));
	if (!err)
		err = history_cutter_add(&monitor->cutter, &view);
	for (struct watcher *watcher = monitor->watchers; watcher && !err;
	     watcher = watcher->next) {
		if (watcher->view.row_count > WATCHER_MAX_ROWS ||
		    watcher->view.hold_count > WATCHER_MAX_HOLDS)
			view_done(&watcher->view);
		err = view_add(&watcher->view, &view);
	}
	view_done(&view);
	return err;
}

static int take_view(struct history_cutter *cutter)
{
	return share_view(container_of(cutter, struct monitor, cutter));
}

static int begin_part(struct monitor *monitor, const struct ptwho_record *record,
		      const void *payload)
{
	bool gap_due = monitor->gap_due;
	struct ptwho_host host;

	/* A host that is renamed while it runs is still the same. */
	record_read(&host, sizeof(host), record, payload);
	memcpy(monitor->splice->host.name, host.name, sizeof(host.name));

	monitor->gap_due = false;
	return gap_due ? progress_bridge(&monitor->progress, record, payload,
					 &monitor->splice->sink) :
			 0;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct monitor *monitor = container_of(sink, struct monitor, sink);
	int err = record->type == PTWHO_RECORD_HOST ? begin_part(monitor, record, payload) : 0;

	err = err ?: progress_note(&monitor->progress, record, payload);
	return err ?: record_put(&monitor->splice->sink, record, payload);
}

int monitor_work(void *context, const struct batch *batch, bool after_drop)
{
	struct monitor *monitor = context;
	uint64_t viewed;
	int err;

	if (!batch)
		return 0;
	lock(monitor);
	monitor->gap_due |= after_drop;
	err = batch_replay(batch, &monitor->sink);
	if (!err && analysis_now(monitor->analysis) - monitor->viewed >= VIEW_PERIOD_NS)
		err = share_view(monitor);
	viewed = monitor->viewed;
	unlock(monitor);
	triggers_advance(monitor->detector.triggers, batch, viewed);
	return err;
}

void monitor_finish(void *context)
{
	struct monitor *monitor = context;

	lock(monitor);
	monitor->error = analysis_finish(monitor->analysis) ?: viewer_finish(monitor->viewer);
	/* The last view may fire a trigger, which has to happen before those are stopped. */
	monitor->error = share_view(monitor);
	history_cutter_finish(&monitor->cutter);
	unlock(monitor);
}

int monitor_view(struct monitor *monitor, struct watcher *watcher, struct view *ret)
{
	int err;

	lock(monitor);
	err = share_view(monitor);
	if (!err && !watcher->watching) {
		*watcher = (struct watcher){ .view.host = monitor->metrics.host,
					     .next = monitor->watchers,
					     .watching = true };
		monitor->watchers = watcher;
	}
	if (!err) {
		*ret = watcher->view;
		watcher->view = (struct view){};
	}
	unlock(monitor);
	return err;
}

void monitor_unwatch(struct monitor *monitor, struct watcher *watcher)
{
	lock(monitor);
	for (struct watcher **link = &monitor->watchers; *link; link = &(*link)->next) {
		if (*link == watcher) {
			*link = watcher->next;
			break;
		}
	}
	unlock(monitor);
	view_done(&watcher->view);
}

int monitor_print_metrics(struct monitor *monitor, const struct health *health, FILE *to)
{
	int err;

	lock(monitor);
	err = share_view(monitor) ?: metrics_print(&monitor->metrics, health, to);
	unlock(monitor);
	return err;
}

void monitor_configure(struct monitor *monitor, const struct collector_config *config)
{
	lock(monitor);
	metrics_configure(&monitor->metrics, &config->metrics);
	detector_configure(&monitor->detector, &config->trigger);
	history_cutter_turn(&monitor->cutter, config->history.enabled);
	unlock(monitor);
}

int monitor_new(const struct collector_config *config, struct triggers *triggers,
		struct history_writer *history, notice_handler *notify, struct monitor **ret)
{
	struct monitor *monitor = calloc(1, sizeof(*monitor));
	int err;

	if (!monitor)
		return -ENOMEM;
	monitor->sink.put = put;
	pthread_mutex_init(&monitor->turnstile, NULL);
	pthread_mutex_init(&monitor->lock, NULL);
	metrics_init(&monitor->metrics);

	err = analysis_new(&monitor->analysis);
	err = err ?: analysis_follow_live(monitor->analysis);
	err = err ?: viewer_new(monitor->analysis, &monitor->viewer);
	if (!err) {
		monitor->cutter =
			(struct history_cutter){ monitor->analysis, history,
						 &monitor->metrics.namesakes, notify, take_view };
		history_cutter_init(&monitor->cutter);
		monitor->cutter.splice = monitor->splice = splice_new(&monitor->cutter.sink);
	}
	if (!monitor->splice) {
		monitor_free(monitor);
		return -ENOMEM;
	}
	detector_init(&monitor->detector, monitor->analysis, monitor->viewer, triggers);
	monitor_configure(monitor, config);
	*ret = monitor;
	return 0;
}

void monitor_free(struct monitor *monitor)
{
	if (!monitor)
		return;
	splice_free(monitor->splice);
	history_cutter_done(&monitor->cutter);
	viewer_free(monitor->viewer);
	analysis_free(monitor->analysis);
	metrics_done(&monitor->metrics);
	progress_done(&monitor->progress);
	free(monitor);
}
