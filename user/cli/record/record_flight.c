// SPDX-License-Identifier: MIT
#include "cli/record/record_flight.h"

#include "cli/common/code_options.h"
#include "cli/common/trigger_options.h"
#include "service/collector.h"
#include "service/thread.h"
#include "util/text.h"
#include "util/util.h"

struct flight {
	struct collector *collector;
	bool requests_trigger;
	bool snapshot_wanted;
	pthread_t writer; /* of SIGUSR1's snapshot */
	bool has_writer;
};

static void log_notice(const struct notice *notice)
{
	if (notice->kind == NOTICE_TRIGGERED)
		log_trigger(notice);
	else if (notice->kind == NOTICE_CODE)
		log_snapshot_code(notice);
	else if (notice->kind == NOTICE_BEHIND)
		cli_warning(
			"analysis is too slow, so triggers miss events until it catches up; trace less");
	else if (notice->kind == NOTICE_CAUGHT_UP)
		cli_note("analysis has caught up; triggers missed %s of CPU time",
			 format_duration(notice->lost).text);
}

static void tell_of_file(const struct snapshot_file *file, const char *name)
{
	cli_note("wrote %s to %s: the last %s", format_size(file->bytes).text, name,
		 format_duration(file->end - file->start).text);
}

static int place_beside(struct snapshot_place *place, const char *path)
{
	const char *slash = strrchr(path, '/'), *stem = slash ? slash + 1 : path;
	size_t length = slash ? max_u64(slash - path, 1) : 1;

	if (length >= sizeof(place->directory) || strlen(stem) >= sizeof(place->stem))
		return -ENAMETOOLONG;
	memcpy(place->directory, slash ? path : ".", length);
	snprintf(place->stem, sizeof(place->stem), "%s", stem);
	return 0;
}

int flight_new(const char *path, uint64_t bytes, const struct trigger_config *triggers,
	       struct code_writer_config code, struct flight **ret)
{
	struct collector_config config = {
		.recorder = { bytes, INT64_MAX, .code = code }, /* only its size limits it */
		.metrics.interval_ns = 3600 * NSEC_PER_SEC,
		.backlog_bytes = DEFAULT_BACKLOG_BYTES,
		.trigger = *triggers,
	};
	struct collector *collector;
	int err = place_beside(&config.recorder.place, path);

	if (err)
		return err;
	if (!bytes)
		recorder_size_by_host(&config.recorder);
	err = collector_new(&config, COLLECTOR_CAN_CUT, log_notice, &collector);
	if (err)
		return err;
	*ret = cli_need(malloc(sizeof(**ret)));
	**ret = (struct flight){ collector, triggers->request };
	return 0;
}

struct record_sink *flight_sink(struct flight *flight)
{
	return collector_sink(flight->collector);
}

static void *write_snapshot(void *collector)
{
	struct snapshot_file file;
	int err = collector_snapshot(collector, &file);

	if (err)
		cli_warning("cannot write a snapshot in %s: %s", file.path, strerror(-err));
	else
		tell_of_file(&file, file.path);
	return NULL;
}

/* Returns whether the last snapshot's thread has ended. */
static bool join_writer(struct flight *flight, uint64_t deadline)
{
	if (flight->has_writer && !thread_join(flight->writer, deadline))
		flight->has_writer = false;
	return !flight->has_writer;
}

static void start_writer(struct flight *flight, uint64_t deadline)
{
	int err;

	if (!flight->snapshot_wanted || !join_writer(flight, deadline))
		return;
	flight->snapshot_wanted = false;
	err = pthread_create(&flight->writer, NULL, write_snapshot, flight->collector);
	flight->has_writer = !err;
	if (err)
		cli_warning("cannot start a thread for the snapshot: %s", strerror(err));
}

void flight_snapshot(struct flight *flight)
{
	int err = 0;

	if (flight->requests_trigger)
		err = triggers_request(collector_triggers(flight->collector), NULL);
	else
		flight->snapshot_wanted = true;
	if (err == -EALREADY)
		cli_warning(
			"SIGUSR1 is skipped: the last request is still in its cool-down; see --trigger cool-down=TIME");
	else if (err)
		cli_warning(
			"SIGUSR1 is skipped: the flight recorder holds nothing yet; try again in a moment");
}

int flight_drained(struct flight *flight, struct live *live, struct record_sink *sink)
{
	int err = collector_publish(flight->collector);

	start_writer(flight, 0);
	if (!err && collector_wants_cut(flight->collector, live_dump_share(live)))
		err = live_cut(live, sink);
	return err;
}

int flight_finish(struct flight *flight, int fd, const char *name)
{
	struct snapshot_file file;
	int err = collector_finish(flight->collector, INT64_MAX);

	/* The recorder is sound even if the analysis has failed, so it is still written. */
	if (err)
		cli_warning("the triggers have failed: %s", strerror(-err));
	start_writer(flight, INT64_MAX);
	err = collector_write(flight->collector, fd, &file);
	if (!err)
		tell_of_file(&file, name);
	return err;
}

void flight_free(struct flight *flight)
{
	if (!flight)
		return;
	join_writer(flight, INT64_MAX);
	(void)collector_finish(flight->collector, INT64_MAX);
	collector_free(flight->collector);
	free(flight);
}
