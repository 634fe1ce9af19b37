// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "capture/writer.h"
#include "record/dump_pace.h"
#include "record/progress.h"
#include "service/collector.h"
#include "service/exporter.h"
#include "service/recorder.h"
#include "service/snapshot_code.h"
#include "service/snapshot_dir.h"
#include "util/host.h"
#include "util/util.h"

/* A file outgrows its size or its age by at most one part. Costly dumps make parts longer. */
#define PARTS_PER_FILE	8
#define LONGEST_PART_NS (60 * NSEC_PER_SEC)

/* Each cut costs a dump, so a stage or a full disk gets a new part to resume at only this often. */
#define RETRY_NS NSEC_PER_SEC

#define SNAPSHOT_PATIENCE_NS (2 * NSEC_PER_SEC)

struct part {
	uint64_t began;
	uint64_t bytes_before;	/* .batcher.bytes when the part began */
	uint64_t opening_bytes; /* the size of its dump; 0 until its first clock record */
};

struct collector {
	unsigned int flags;
	notice_handler *notify;
	struct archive *archive;
	struct monitor *monitor;
	struct stage stages[STAGES];
	struct recorder recorder;
	struct triggers *triggers;
	struct history_writer *history;
	struct exporter exporter;

	/* Only the source's thread uses these, so they need no lock. */
	struct record_sink sink;
	struct batcher batcher;
	uint64_t sequence;
	uint64_t time;
	struct progress progress;
	uint64_t published; /* .progress.traced at the last batch */
	struct part part;

	_Atomic uint64_t part_bytes, part_ns; /* the limits */
	_Atomic uint64_t trace_bytes;
	atomic_bool cut_asked, finished;
};

static int publish(struct batcher *batcher, struct batch *batch)
{
	struct collector *collector = container_of(batcher, struct collector, batcher);
	int err = 0;

	batch->sequence = collector->sequence++;
	batch->began = collector->part.began;
	batch->time = collector->time;
	batch->traced = collector->progress.traced - collector->published;
	collector->published = collector->progress.traced;

	recorder_keep(&collector->recorder, batch, progress_traced_cpus(&collector->progress));
	triggers_recorded(collector->triggers, batch);
	for (int i = 0; i < STAGES && !err; i++)
		err = stage_offer(&collector->stages[i], batch,
				  collector->flags & COLLECTOR_PATIENT);
	return err;
}

int collector_publish(struct collector *collector)
{
	return batcher_flush(&collector->batcher);
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct collector *collector = container_of(sink, struct collector, sink);
	struct batcher *batcher = &collector->batcher;
	struct part *part = &collector->part;
	int err;

	if (record->type == PTWHO_RECORD_HOST) {
		err = batcher_begin_part(batcher);
		if (err)
			return err;
		*part = (struct part){ record->time, batcher->bytes };
		collector->time = record->time;
	} else if (record->type == PTWHO_RECORD_CLOCK) {
		part->opening_bytes = part->opening_bytes ?: batcher->bytes - part->bytes_before;
		collector->time = max_u64(collector->time, record->time);
	} else if (record->type == PTWHO_RECORD_TRACE) {
		collector->trace_bytes += record->size;
	}

	err = batcher_put(batcher, record, payload);
	if (!err)
		err = progress_note(&collector->progress, record, payload);
	if (!err && record->type == PTWHO_RECORD_END)
		err = batcher_flush(batcher);
	return err;
}

struct record_sink *collector_sink(struct collector *collector)
{
	return &collector->sink;
}

static bool someone_awaits_part(struct collector *collector)
{
	return stage_awaits_part(&collector->stages[STAGE_CAPTURE]) ||
	       stage_awaits_part(&collector->stages[STAGE_ANALYSIS]) ||
	       archive_figures(collector->archive).error;
}

bool collector_wants_cut(struct collector *collector, double share)
{
	const struct part *part = &collector->part;
	uint64_t bytes = collector->batcher.bytes - part->bytes_before;
	uint64_t age = collector->time - part->began;
	uint64_t max_bytes = collector->part_bytes;
	uint64_t recorder_bytes = recorder_figures(&collector->recorder).limit;

	if (recorder_bytes)
		max_bytes = min_u64(max_bytes, recorder_bytes / HISTORY_PARTS);
	/* However small the limit, dumps take no more than half of the bytes. */
	max_bytes = max_u64(max_bytes, 2 * part->opening_bytes);

	if (atomic_exchange(&collector->cut_asked, false))
		return true;
	if (part->opening_bytes && part_is_due(bytes, max_bytes, share))
		return true;
	if (part_is_due(age, collector->part_ns, share))
		return true;
	return age >= RETRY_NS && share <= DUMP_MAX_SHARE && someone_awaits_part(collector);
}

static void limit_parts(struct collector *collector, const struct collector_config *config)
{
	uint64_t bytes = min_u64(CAPTURE_PART_BYTES, config->backlog_bytes / 2);
	uint64_t ns = LONGEST_PART_NS;

	if (config->archive.enabled) {
		bytes = min_u64(bytes, config->archive.file_bytes / PARTS_PER_FILE);
		ns = min_u64(ns, config->archive.file_ns / PARTS_PER_FILE);
	}
	if (config->recorder.bytes)
		ns = min_u64(ns, config->recorder.ns / HISTORY_PARTS);
	collector->part_bytes = bytes;
	collector->part_ns = ns;
}

static void set_limits(struct collector *collector, const struct collector_config *config)
{
	limit_parts(collector, config);
	/* Without files, the capture stage only packs what the recorder already has. */
	stage_configure(&collector->stages[STAGE_CAPTURE], config->backlog_bytes,
			!config->archive.enabled);
	stage_configure(&collector->stages[STAGE_ANALYSIS], config->backlog_bytes, false);
	recorder_configure(&collector->recorder, config);
	triggers_configure(collector->triggers, config);
}

void collector_configure(struct collector *collector, const struct collector_config *config)
{
	set_limits(collector, config);
	archive_configure(collector->archive, &config->archive);
	/* Turning the history off ends its last interval, which the writer should still take. */
	monitor_configure(collector->monitor, config);
	history_writer_configure(collector->history, &config->history);
	exporter_configure(&collector->exporter, &config->metrics);
	collector->cut_asked = true;
}

struct health collector_health(struct collector *collector)
{
	struct health health = {
		.archive = archive_figures(collector->archive),
		.recorder = recorder_figures(&collector->recorder),
		.triggers = triggers_figures(collector->triggers),
		.history = history_writer_figures(collector->history),
		.trace_bytes = collector->trace_bytes,
	};

	for (int i = 0; i < STAGES; i++)
		health.stages[i] = stage_figures(&collector->stages[i]);
	health.stages[STAGE_CAPTURE].dropped += health.archive.dropped;
	return health;
}

struct monitor *collector_monitor(struct collector *collector)
{
	return collector->monitor;
}

struct triggers *collector_triggers(struct collector *collector)
{
	return collector->triggers;
}

static int pack_all(struct collector *collector, struct snapshot *ret)
{
	int err = recorder_hold(&collector->recorder, 0, UINT64_MAX, ret);

	if (!err)
		err = snapshot_pack(ret);
	if (!err)
		snapshot_add_code(ret, collector->notify);
	return err;
}

int collector_write(struct collector *collector, int fd, struct snapshot_file *ret)
{
	struct snapshot snapshot;
	int err = pack_all(collector, &snapshot);

	if (!err)
		err = snapshot_write(&snapshot, fd, ret);
	snapshot_done(&snapshot);
	return err;
}

/* The cut makes every CPU tick, so the snapshot reaches up to the request. */
int collector_snapshot(struct collector *collector, struct snapshot_file *ret)
{
	struct snapshot_place place = recorder_place(&collector->recorder);
	struct snapshot snapshot;
	int err;

	if (collector->flags & COLLECTOR_CAN_CUT && !collector->finished) {
		uint64_t ends = recorder_ends(&collector->recorder);

		collector->cut_asked = true;
		recorder_await_end(&collector->recorder, ends, host_now() + SNAPSHOT_PATIENCE_NS);
	}
	snprintf(ret->path, sizeof(ret->path), "%s", place.directory);
	err = pack_all(collector, &snapshot);
	if (!err)
		err = snapshot_dir_save(&place, &snapshot, NULL, ret);
	snapshot_done(&snapshot);
	return err;
}

static int print_metrics(void *collector, FILE *to)
{
	struct health health = collector_health(collector);

	return monitor_print_metrics(collector_monitor(collector), &health, to);
}

static int start(struct collector *collector, const struct collector_config *config,
		 notice_handler *notify)
{
	int err = archive_new(&config->archive, &collector->recorder, notify, &collector->archive);

	if (!err)
		err = triggers_start(&collector->recorder, notify,
				     collector->flags & COLLECTOR_PATIENT, &collector->triggers);
	if (!err)
		err = history_writer_start(&config->history, notify,
					   collector->flags & COLLECTOR_PATIENT,
					   &collector->history);
	if (!err)
		err = monitor_new(config, collector->triggers, collector->history, notify,
				  &collector->monitor);
	collector->stages[STAGE_CAPTURE] =
		(struct stage){ STAGE_CAPTURE, archive_work, archive_finish, collector->archive,
				notify };
	collector->stages[STAGE_ANALYSIS] =
		(struct stage){ STAGE_ANALYSIS, monitor_work, monitor_finish, collector->monitor,
				notify };
	collector->exporter = (struct exporter){ print_metrics, collector, notify };
	for (int i = 0; i < STAGES && !err; i++)
		err = stage_start(&collector->stages[i]);
	if (err)
		return err;
	set_limits(collector, config);
	return exporter_start(&collector->exporter, &config->metrics);
}

int collector_new(const struct collector_config *config, unsigned int flags, notice_handler *notify,
		  struct collector **ret)
{
	struct collector *collector = calloc(1, sizeof(*collector));
	int err;

	if (!collector)
		return -ENOMEM;
	collector->flags = flags;
	collector->notify = notify;
	collector->sink.put = put;
	collector->batcher.publish = publish;
	recorder_init(&collector->recorder);
	err = start(collector, config, notify);
	if (err) {
		(void)collector_finish(collector, INT64_MAX);
		collector_free(collector);
		return err;
	}
	*ret = collector;
	return 0;
}

/* The exporter gets a second beyond @deadline, so that the last metrics show a stalled disk. */
int collector_finish(struct collector *collector, uint64_t deadline)
{
	int err = collector_publish(collector), joined;

	collector->finished = true;
	for (int i = 0; i < STAGES; i++)
		stage_close(&collector->stages[i]);
	for (int i = STAGES - 1; i >= 0; i--) {
		joined = stage_join(&collector->stages[i], deadline);
		err = err == -ETIMEDOUT ? err : joined ?: err;
		/* No more events can come, and a stalled capture disk should not delay their files.
		 */
		if (i == STAGE_ANALYSIS)
			err = triggers_stop(collector->triggers, deadline) ?: err;
	}
	err = history_writer_stop(collector->history, deadline) ?: err;
	return exporter_stop(&collector->exporter, deadline + NSEC_PER_SEC) ?: err;
}

void collector_free(struct collector *collector)
{
	if (!collector)
		return;
	recorder_done(&collector->recorder);
	monitor_free(collector->monitor);
	history_writer_free(collector->history);
	triggers_free(collector->triggers);
	archive_free(collector->archive);
	progress_done(&collector->progress);
	free(collector);
}
