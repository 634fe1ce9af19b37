// SPDX-License-Identifier: MIT
#include "source/live.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/schemas.h"
#include "source/device.h"
#include "source/guests.h"
#include "source/host.h"
#include "source/sideband_history.h"

#define DEFAULT_HISTORY_FLOOR (16ULL << 20)
#define UNFINISHED_WAIT_US    1000
#define UNFINISHED_TRIES      5000

/* How long agents may take to answer. While the trace runs, its rings fill meanwhile. */
#define RUNNING_PATIENCE_NS (50 * NSEC_PER_MSEC)
#define STOPPED_PATIENCE_NS NSEC_PER_SEC

struct live {
	struct device *device;
	struct sideband *sideband; /* NULL without topics */
	struct hub *hub;
	/* A flight recorder's sideband. Otherwise, what the next recording begins with. */
	struct history history;
	uint64_t history_bytes;
	unsigned int topics; /* those asked for */
	bool overwrite;
	bool begun; /* the host record and the history are sent */
};

/* Passes records on, and keeps them for the next recording too. */
struct overlap {
	struct record_sink sink;
	struct record_sink *next;
	struct history *history;
};

/* Holds each CPU's stream back until a time from which the sideband explains it. */
struct late_start {
	struct record_sink sink;
	struct record_sink *next;
	uint64_t since;
	bool started[PTWHO_MAX_CPUS];
};

static int drain_guests(struct live *live, struct record_sink *sink)
{
	struct host_moment now = host_moment(device_info(live->device)->tsc_khz);

	return hub_drain(live->hub, &now, sink);
}

/* Guests' names lag behind the trace, so a recording that ends at @time waits for them. */
static int await_guests(struct live *live, uint64_t time, uint64_t patience,
			struct record_sink *sink)
{
	return guests_settle(live->hub, device_info(live->device)->tsc_khz, time, patience, sink);
}

static int begin_segment(struct live *live)
{
	int err = history_begin(&live->history);

	if (!err && live->sideband)
		err = sideband_dump(live->sideband, hub_watch(live->hub, &live->history.sink));
	if (!err)
		err = hub_dump(live->hub, &live->history.sink);
	if (!err)
		history_dumped(&live->history, live->sideband ? host_now() : 0);
	return err;
}

static int open_sideband(struct live *live, const struct live_config *config)
{
	const struct ptwho_info *info = device_info(live->device);
	struct sideband_config sideband = {
		.topics = config->topics,
		.cpus = config->trace.cpus,
		.buffer_bytes = config->sideband_bytes,
		.page_offset_base = info->page_offset_base,
		.phys_base = info->phys_base,
		.observer = config->observer,
	};

	return config->topics ? sideband_open(&sideband, &live->sideband) : 0;
}

static int errno_of_obstacle(enum ptwho_reason reason)
{
	switch (reason) {
	case PTWHO_REASON_NO_PT:
	case PTWHO_REASON_HYPERVISOR:
	case PTWHO_REASON_NO_PMU:
		return -ENODEV;
	case PTWHO_REASON_LOCKDOWN:
		return -EPERM;
	case PTWHO_REASON_SHUTDOWN:
		return -EAGAIN;
	default:
		return -EBUSY;
	}
}

static int start(struct live *live, struct live_config *config, struct live_failure *failure)
{
	const struct ptwho_refusal *obstacle;
	int err;

	*failure = (struct live_failure){ .step = LIVE_OPEN_DEVICE };
	err = device_open(NULL, &live->device);
	if (err)
		return err;

	/* Spare the loading of BPF. What holds for one CPU only may not concern those we want. */
	obstacle = &device_info(live->device)->obstacle;
	if (obstacle->reason && obstacle->cpu < 0) {
		*failure = (struct live_failure){ LIVE_START_TRACE, *obstacle };
		return errno_of_obstacle(obstacle->reason);
	}

	failure->step = LIVE_OPEN_CHANNEL;
	err = hub_open(&config->guests, &failure->channel, &live->hub);
	if (err)
		return err;

	/* Hooks, then the state, then the trace: so the first byte has its owner. */
	failure->step = LIVE_OPEN_SIDEBAND;
	err = open_sideband(live, config) ?:
		      begin_segment(live) ?:
					    drain_guests(live, &live->history.sink);
	if (err)
		return err;

	err = device_start(live->device, &config->trace);
	*failure = (struct live_failure){ LIVE_START_TRACE, config->trace.refusal };
	return err ?: device_note(live->device);
}

int live_open(struct live_config *config, struct live_failure *failure, struct live **ret)
{
	struct live *live = calloc(1, sizeof(*live));
	int err;

	if (!live) {
		*failure = (struct live_failure){ .step = LIVE_OPEN_DEVICE };
		return -ENOMEM;
	}
	err = start(live, config, failure);
	if (err) {
		live_close(live);
		return err;
	}
	if (!config->history_bytes) {
		uint64_t rings = config->trace.ring_bytes * device_status(live->device)->streams;

		config->history_bytes =
			rings > DEFAULT_HISTORY_FLOOR ? rings : DEFAULT_HISTORY_FLOOR;
	}
	live->history_bytes = config->history_bytes;
	live->topics = config->topics;
	live->overwrite = config->trace.flags & PTWHO_OVERWRITE;
	*ret = live;
	return 0;
}

void live_close(struct live *live)
{
	if (!live)
		return;
	device_close(live->device);
	sideband_close(live->sideband);
	hub_close(live->hub);
	history_clear(&live->history);
	free(live);
}

int live_fd(const struct live *live)
{
	return device_fd(live->device);
}

const struct device *live_device(const struct live *live)
{
	return live->device;
}

static int send_beginning(const struct live *live, struct record_sink *sink)
{
	const struct ptwho_info *info = device_info(live->device);
	unsigned int topics = live->sideband ? sideband_topics(live->sideband) : 0;
	struct ptwho_host host;
	struct ptwho_record record = {
		.size = sizeof(host),
		.type = PTWHO_RECORD_HOST,
		.cpu = PTWHO_NO_CPU,
		.time = history_since(&live->history) ?: host_now(),
	};
	int err;

	host_describe(&host);
	host.tsc_khz = info->tsc_khz;
	host.flags = PTWHO_HOST_HAS_CLOCK | (info->flags & PTWHO_INFO_PTI ? PTWHO_HOST_PTI : 0) |
		     (info->flags & PTWHO_INFO_TSC_UNSTABLE ? PTWHO_HOST_TSC_UNSTABLE : 0) |
		     ((topics & SIDEBAND_TASKS) == SIDEBAND_TASKS ? PTWHO_HOST_TASKS : 0) |
		     (topics & SIDEBAND_SWITCHES ? PTWHO_HOST_SIDEBAND : 0) |
		     (live->topics & SIDEBAND_EXITS ? PTWHO_HOST_EXITS : 0) |
		     (topics & SIDEBAND_VCPUS ? PTWHO_HOST_KVM : 0);
	err = record_put(sink, &record, &host);
	if (!err && topics)
		err = schemas_send(sink);
	return err ?: history_replay(&live->history, sink);
}

static int send_end(struct record_sink *sink)
{
	struct ptwho_record record = {
		.type = PTWHO_RECORD_END,
		.cpu = PTWHO_NO_CPU,
		.time = host_now(),
	};

	return record_put(sink, &record, NULL);
}

static int begin_once(struct live *live, struct record_sink *sink)
{
	int err = live->begun ? 0 : send_beginning(live, sink);

	if (!err) {
		history_clear(&live->history);
		live->begun = true;
	}
	return err;
}

static int drain_sideband(struct live *live, struct record_sink *sink)
{
	int result =
		live->sideband ? sideband_drain(live->sideband, hub_watch(live->hub, sink)) : 0;

	return result ?: drain_guests(live, sink);
}

/* A hook that was preempted in the middle of a record needs a turn on its CPU. */
static int drain_all_sideband(struct live *live, struct record_sink *sink)
{
	for (int tries = 0; tries < UNFINISHED_TRIES; tries++) {
		int result = drain_sideband(live, sink);

		if (result <= 0)
			return result;
		usleep(UNFINISHED_WAIT_US);
	}
	return -ETIMEDOUT;
}

static int drain_all(struct live *live, struct record_sink *sideband, struct record_sink *trace)
{
	int err = device_note(live->device);

	if (!err)
		err = drain_all_sideband(live, sideband);
	return err ?: device_drain(live->device, trace);
}

static int keep_sideband(struct live *live)
{
	int result = drain_sideband(live, &live->history.sink);

	if (result < 0)
		return result;
	return history_trim(&live->history, live->history_bytes) ? begin_segment(live) : 0;
}

int live_drain(struct live *live, struct record_sink *sink)
{
	int result;

	if (live->overwrite)
		return keep_sideband(live);
	result = begin_once(live, sink) ?: device_note(live->device);
	if (!result)
		result = drain_sideband(live, sink);
	/* Behind an unfinished sideband record, the trace waits for the next round. */
	if (result)
		return result < 0 ? result : 0;
	return device_drain(live->device, sink);
}

/* Once the trace has stopped, all of it is published and there is nothing to tick. */
static int tick_now(struct live *live)
{
	int err = device_flush(live->device);

	if (err && !device_note(live->device) &&
	    device_status(live->device)->state == PTWHO_STATE_STOPPED)
		return 0;
	return err;
}

int live_flush(struct live *live, struct record_sink *sink)
{
	int err;

	if (live->overwrite)
		return keep_sideband(live);
	err = begin_once(live, sink) ?: tick_now(live);
	return err ?: drain_all(live, sink, sink);
}

int live_finish(struct live *live, struct record_sink *sink)
{
	int err = device_stop(live->device);
	uint64_t end = host_now();

	if (err)
		return err;
	if (live->overwrite)
		return await_guests(live, end, STOPPED_PATIENCE_NS, &live->history.sink) ?:
			       live_snapshot(live, sink);
	err = begin_once(live, sink) ?: drain_all(live, sink, sink);
	if (!err)
		err = await_guests(live, end, STOPPED_PATIENCE_NS, sink) ?:
			      hub_conclude(live->hub, end, sink, NULL);
	return err ?: send_end(sink);
}

static int put_in_both(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload)
{
	struct overlap *overlap = (struct overlap *)sink;
	int err = record_put(overlap->next, record, payload);

	return err ?: record_put(&overlap->history->sink, record, payload);
}

/* For a recording that ends now, while the trace goes on. */
static int end_guests(struct live *live, struct record_sink *sink)
{
	struct overlap overlap = { { put_in_both }, sink, &live->history };
	uint64_t end = host_now();

	return await_guests(live, end, RUNNING_PATIENCE_NS, &overlap.sink) ?:
		       hub_conclude(live->hub, end, sink, &live->history.sink);
}

/*
 * The dump comes first and the tick after it, so that the next recording knows the state from
 * before its first clock, and every change since.
 */
static int drain_to_cut(struct live *live, struct record_sink *sink)
{
	struct overlap overlap = { { put_in_both }, sink, &live->history };
	int err;

	history_clear(&live->history);
	live->begun = false;
	err = begin_segment(live) ?: tick_now(live);
	if (!err)
		err = drain_all(live, &overlap.sink, sink) ?: end_guests(live, sink);
	device_restate(live->device);
	return err;
}

int live_cut(struct live *live, struct record_sink *sink)
{
	int err;

	if (live->overwrite)
		return -EINVAL;
	err = begin_once(live, sink) ?: drain_to_cut(live, sink);
	return err ?: send_end(sink);
}

static int discard(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	return 0;
}

int live_restart(struct live *live)
{
	struct record_sink nowhere = { discard };

	return live->overwrite ? -EINVAL : drain_to_cut(live, &nowhere);
}

static int put_once_started(struct record_sink *sink, const struct ptwho_record *record,
			    const void *payload)
{
	struct late_start *late = (struct late_start *)sink;
	struct ptwho_clock clock;

	if (record->type == PTWHO_RECORD_CPU || record->cpu >= PTWHO_MAX_CPUS ||
	    late->started[record->cpu])
		return record_put(late->next, record, payload);
	if (record->type != PTWHO_RECORD_CLOCK || record->time < late->since)
		return 0;
	record_read(&clock, sizeof(clock), record, payload);
	if (clock.kind == PTWHO_CLOCK_STOP)
		return 0;
	clock.kind = PTWHO_CLOCK_START;
	late->started[record->cpu] = true;
	return record_put(late->next, record, &clock);
}

static int refuse(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	return -ECANCELED;
}

int live_snapshot(struct live *live, struct record_sink *sink)
{
	struct late_start late = { .sink = { put_once_started }, .next = sink };
	struct record_sink refuser = { refuse };
	int err;

	if (!live->overwrite)
		return -EINVAL;
	err = device_hold(live->device);
	if (err)
		return err;
	err = drain_all_sideband(live, &live->history.sink) ?: send_beginning(live, sink);
	if (err) {
		/* Only a snapshot lets go of the rings. */
		(void)device_snapshot(live->device, &refuser);
		return err;
	}
	late.since = history_since(&live->history);
	return device_snapshot(live->device, &late.sink) ?:
		       end_guests(live, sink)		 ?:
							   send_end(sink);
}
