// SPDX-License-Identifier: MIT
#include "live/live.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "live/device.h"
#include "live/guests.h"
#include "record/dump_pace.h"
#include "record/history.h"
#include "record/late_start.h"
#include "record/schemas.h"
#include "util/host.h"
#include "util/util.h"

#define DEFAULT_HISTORY_FLOOR (16ULL << 20)
#define UNFINISHED_WAIT_US    1000
#define UNFINISHED_TRIES      5000

/*
 * How long to wait for guests' agents at the end of a recording. The wait is short while the trace
 * runs, since its rings fill meanwhile.
 */
#define RUNNING_PATIENCE_NS (50 * NSEC_PER_MSEC)
#define STOPPED_PATIENCE_NS NSEC_PER_SEC
#define SEARCH_PATIENCE_NS  (5 * NSEC_PER_SEC)

struct live {
	struct device *device;
	struct sideband *sideband; /* NULL without topics */
	struct agent_server *agent_server;
	struct introspector *introspector; /* or NULL */
	unsigned int topics;		   /* those asked for */
	bool begun;			   /* the host record and the history are sent */

	/*
	 * A flight recorder's contents. In other modes, the records that open the next recording.
	 */
	struct history history;
	struct batcher batcher;
	struct record_sink keeper;  /* stores records in .history */
	struct batch *newest_part;  /* its first batch, whose time is the end of its dump */
	struct dump_cost part_dump; /* of the newest part */

	bool overwrite;
	/*
	 * A flight recorder leaves a branch trace in the module's rings, since it comes too fast to
	 * copy. Any other trace is drained into .history, which packs its wrap CYCs.
	 */
	bool trace_stays_in_rings;
	uint64_t max_sideband_bytes, max_trace_bytes;
	/*
	 * The batcher's counts when the newest part's dump had been stored, and that dump's size.
	 */
	uint64_t part_sideband_from, part_trace_from, dump_bytes;
};

/* Passes records on, and keeps them for the next recording too. */
struct overlap {
	struct record_sink sink;
	struct record_sink *next;
	struct record_sink *keeper;
};

static int keep_batch(struct batcher *batcher, struct batch *batch)
{
	struct live *live = container_of(batcher, struct live, batcher);

	if (batch->begins_part)
		live->newest_part = batch;
	history_keep(&live->history, batch);
	return 0;
}

static int keep(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	return batcher_put(&container_of(sink, struct live, keeper)->batcher, record, payload);
}

static void forget_history(struct live *live)
{
	(void)batcher_flush(&live->batcher);
	history_clear(&live->history);
}

/* The time from which the history is complete, or 0 if it has no sideband. */
static uint64_t history_since(const struct live *live)
{
	return live->history.first && live->sideband ? live->history.first->time : 0;
}

static uint64_t sideband_bytes(const struct live *live)
{
	return live->batcher.bytes - live->batcher.trace_bytes;
}

static int drain_guests(struct live *live, struct record_sink *sink)
{
	struct host_moment now = host_moment(device_info(live->device)->tsc_khz);

	return agent_server_drain(live->agent_server, &now, sink);
}

/* Guests' names lag behind the trace, so a recording that ends at @time waits for them. */
static int await_guests(struct live *live, uint64_t time, uint64_t patience,
			struct record_sink *sink)
{
	return guests_settle(live->agent_server, device_info(live->device)->tsc_khz, time, patience,
			     sink);
}

static int begin_part(struct live *live)
{
	uint64_t before = sideband_bytes(live), began = host_now(), cpu_time = host_thread_time();
	int err = batcher_begin_part(&live->batcher);

	live->newest_part = NULL;
	if (!err && live->sideband)
		err = sideband_dump(live->sideband,
				    agent_server_watch(live->agent_server, &live->keeper));
	if (!err)
		err = agent_server_dump(live->agent_server, &live->keeper);
	if (!err)
		err = batcher_flush(&live->batcher);
	if (err)
		return err;

	if (live->newest_part)
		live->newest_part->time = host_now();
	live->part_dump = (struct dump_cost){ began, host_thread_time() - cpu_time };
	live->part_sideband_from = sideband_bytes(live);
	live->part_trace_from = live->batcher.trace_bytes;
	live->dump_bytes = live->part_sideband_from - before;
	return 0;
}

static int open_sideband(struct live *live, const struct live_config *config)
{
	const struct ptwho_info *info = device_info(live->device);
	struct sideband_config sideband = {
		.topics = config->topics | (live->introspector ? SIDEBAND_SAMPLES : 0),
		.cpus = config->trace.cpus,
		.buffer_bytes = config->sideband_bytes,
		.page_offset_base = info->page_offset_base,
		.phys_base = info->phys_base,
		.observer = config->observer,
	};
	int err = config->topics ? sideband_open(&sideband, &live->sideband) : 0;

	if (live->sideband)
		agent_server_set_witness(live->agent_server, sideband_vmm_witness(live->sideband));
	return err;
}

static int open_guests(struct live *live, const struct live_config *config,
		       struct live_failure *failure)
{
	struct agent_server_config guests = config->guests;

	if (config->introspect.count && config->topics & SIDEBAND_EXITS) {
		live->introspector = introspector_new(&config->introspect, &live->sideband);
		if (!live->introspector)
			return -ENOMEM;
		guests.reader = introspector_reader(live->introspector);
	}
	return agent_server_open(&guests, &failure->channel, &live->agent_server);
}

static int drain_sideband(struct live *live, struct record_sink *sink)
{
	int result = 0;

	if (live->sideband)
		result = sideband_drain(live->sideband,
					agent_server_watch(live->agent_server, sink));
	return result ?: drain_guests(live, sink);
}

static int discard(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	return 0;
}

/*
 * Names from a guest's memory do not reach back, so the trace waits until its kernel is found.
 * Nothing is kept meanwhile: the first part's dump states all that still holds.
 */
static int meet_guests(struct live *live)
{
	static struct record_sink nowhere = { discard };
	uint64_t deadline = host_now() + SEARCH_PATIENCE_NS;
	int result;

	if (!live->introspector || !live->sideband)
		return 0;
	result = sideband_dump(live->sideband, agent_server_watch(live->agent_server, &nowhere));
	if (!result)
		result = drain_guests(live, &nowhere);
	while (result >= 0 && introspector_is_searching(live->introspector) &&
	       host_now() < deadline) {
		usleep(LIVE_PERIOD_MS * 1000);
		result = drain_sideband(live, &nowhere);
	}
	return result < 0 ? result : 0;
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

	/*
	 * Fail before the slow loading of BPF. An obstacle on one CPU is left to device_start(),
	 * since that CPU may not be among those to trace.
	 */
	obstacle = &device_info(live->device)->obstacle;
	if (obstacle->reason && obstacle->cpu < 0) {
		*failure = (struct live_failure){ LIVE_START_TRACE, *obstacle };
		return errno_of_obstacle(obstacle->reason);
	}

	failure->step = LIVE_OPEN_CHANNEL;
	err = open_guests(live, config, failure);
	if (err)
		return err;

	/* Attach the hooks and dump before tracing starts, so that the first byte has an owner. */
	failure->step = LIVE_OPEN_SIDEBAND;
	err = open_sideband(live, config);
	if (err)
		return err;
	err = meet_guests(live);
	if (err)
		return err;
	err = begin_part(live);
	if (err)
		return err;
	err = drain_guests(live, &live->keeper);
	if (err)
		return err;

	if (!live->trace_stays_in_rings)
		config->trace.flags &= ~PTWHO_OVERWRITE;
	err = device_start(live->device, &config->trace);
	config->trace.flags |= live->overwrite ? PTWHO_OVERWRITE : 0;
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
	live->batcher.publish = keep_batch;
	live->keeper.put = keep;
	live->overwrite = config->trace.flags & PTWHO_OVERWRITE;
	live->trace_stays_in_rings = live->overwrite && config->trace.flags & PTWHO_BRANCHES;
	err = start(live, config, failure);
	if (err) {
		live_close(live);
		return err;
	}
	live->max_trace_bytes = config->trace.ring_bytes * device_status(live->device)->streams;
	if (!config->history_bytes)
		config->history_bytes = max_u64(live->max_trace_bytes, DEFAULT_HISTORY_FLOOR);
	live->max_sideband_bytes = config->history_bytes;
	live->topics = config->topics;
	*ret = live;
	return 0;
}

void live_close(struct live *live)
{
	if (!live)
		return;
	device_close(live->device);
	sideband_close(live->sideband);
	agent_server_close(live->agent_server);
	introspector_free(live->introspector);
	forget_history(live);
	free(live);
}

int live_set_channels(struct live *live, const struct agent_server_config *config,
		      const struct channel_spec **failed)
{
	return agent_server_set_channels(live->agent_server, config, failed);
}

int live_fd(const struct live *live)
{
	return device_fd(live->device);
}

const struct device *live_device(const struct live *live)
{
	return live->device;
}

const struct introspector *live_introspector(const struct live *live)
{
	return live->introspector;
}

double live_dump_share(const struct live *live)
{
	return dump_share(&live->part_dump, host_now());
}

static int send_beginning(struct live *live, struct record_sink *sink)
{
	const struct ptwho_info *info = device_info(live->device);
	unsigned int topics = live->sideband ? sideband_topics(live->sideband) : 0;
	struct ptwho_host host;
	struct ptwho_record record = {
		.size = sizeof(host),
		.type = PTWHO_RECORD_HOST,
		.cpu = PTWHO_NO_CPU,
	};
	int err = batcher_flush(&live->batcher);

	if (err)
		return err;
	record.time = history_since(live) ?: host_now();
	host_describe(&host);
	host.tsc_khz = info->tsc_khz;
	host.flags = PTWHO_HOST_HAS_CLOCK | (info->flags & PTWHO_INFO_PTI ? PTWHO_HOST_PTI : 0) |
		     (info->flags & PTWHO_INFO_TSC_UNSTABLE ? PTWHO_HOST_TSC_UNSTABLE : 0) |
		     ((topics & SIDEBAND_TASKS) == SIDEBAND_TASKS ? PTWHO_HOST_TASKS : 0) |
		     (topics & SIDEBAND_SWITCHES ? PTWHO_HOST_SIDEBAND : 0) |
		     (live->topics & SIDEBAND_EXITS ? PTWHO_HOST_EXITS : 0) |
		     (topics & SIDEBAND_VCPUS ? PTWHO_HOST_KVM : 0) |
		     (topics & SIDEBAND_CGROUPS ? PTWHO_HOST_CGROUPS : 0) |
		     (topics & SIDEBAND_QUOTAS ? PTWHO_HOST_QUOTAS : 0) |
		     (host_cgroups().has_v1_cpu ? PTWHO_HOST_CGROUP_V1 : 0);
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
		forget_history(live);
		live->begun = true;
	}
	return err;
}

/* Retries until the sideband is drained: a hook preempted in mid-record needs time to finish. */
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

static int drain(struct live *live, struct record_sink *sink)
{
	int result = device_note(live->device);

	if (!result)
		result = drain_sideband(live, sink);
	/* Trace must not overtake sideband, so after an unfinished record it waits a round. */
	if (result)
		return result < 0 ? result : 0;
	return device_drain(live->device, sink);
}

static bool holds_too_much(const struct live *live)
{
	const struct history *history = &live->history;

	return history_can_shrink(history) &&
	       (history->bytes - history->trace_bytes > live->max_sideband_bytes ||
		history->trace_bytes > live->max_trace_bytes);
}

static bool part_is_full(const struct live *live)
{
	uint64_t sideband = sideband_bytes(live) - live->part_sideband_from;
	uint64_t trace = live->batcher.trace_bytes - live->part_trace_from;
	/* However small the limits, dumps make up no more than half of what is kept. */
	uint64_t max_sideband = max_u64(live->max_sideband_bytes / HISTORY_PARTS, live->dump_bytes);
	uint64_t max_trace = max_u64(live->max_trace_bytes / HISTORY_PARTS, live->dump_bytes);
	double share = live_dump_share(live);

	return part_is_due(sideband, max_sideband, share) || part_is_due(trace, max_trace, share);
}

static int fill_history(struct live *live)
{
	int err = drain(live, &live->keeper);

	if (!err && part_is_full(live)) {
		err = begin_part(live);
		device_restate(live->device);
	}
	while (holds_too_much(live))
		history_forget_oldest(&live->history);
	return err;
}

int live_drain(struct live *live, struct record_sink *sink)
{
	if (live->overwrite)
		return fill_history(live);
	return begin_once(live, sink) ?: drain(live, sink);
}

/*
 * Makes every CPU publish its trace. That fails once the trace has stopped, but is then needless.
 */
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
		return fill_history(live);
	err = begin_once(live, sink);
	if (err)
		return err;
	err = tick_now(live);
	if (err)
		return err;
	return drain_all(live, sink, sink);
}

int live_finish(struct live *live, struct record_sink *sink)
{
	int err = device_stop(live->device);
	uint64_t end = host_now();

	if (err)
		return err;
	if (live->overwrite) {
		err = await_guests(live, end, STOPPED_PATIENCE_NS, &live->keeper);
		return err ?: live_snapshot(live, sink);
	}
	err = begin_once(live, sink);
	if (err)
		return err;
	err = drain_all(live, sink, sink);
	if (err)
		return err;
	err = await_guests(live, end, STOPPED_PATIENCE_NS, sink);
	if (err)
		return err;
	err = agent_server_conclude(live->agent_server, end, sink, NULL);
	if (err)
		return err;
	return send_end(sink);
}

static int put_in_both(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload)
{
	struct overlap *overlap = (struct overlap *)sink;
	int err = record_put(overlap->next, record, payload);

	return err ?: record_put(overlap->keeper, record, payload);
}

/* Collects the guests' last names for a recording that ends now, while tracing goes on. */
static int end_guests(struct live *live, struct record_sink *sink)
{
	struct overlap overlap = { { put_in_both }, sink, &live->keeper };
	uint64_t end = host_now();
	int err = await_guests(live, end, RUNNING_PATIENCE_NS, &overlap.sink);

	if (err)
		return err;
	return agent_server_conclude(live->agent_server, end, sink, &live->keeper);
}

/*
 * Ends this recording and prepares the next. The dump precedes the tick, so that the next recording
 * has the state from before its first clock record, and every change since.
 */
static int drain_to_cut(struct live *live, struct record_sink *sink)
{
	struct overlap overlap = { { put_in_both }, sink, &live->keeper };
	int err;

	forget_history(live);
	live->begun = false;
	err = begin_part(live);
	if (!err)
		err = tick_now(live);
	if (!err)
		err = drain_all(live, &overlap.sink, sink);
	if (!err)
		err = end_guests(live, sink);
	device_restate(live->device);
	return err;
}

int live_cut(struct live *live, struct record_sink *sink)
{
	int err;

	if (live->overwrite)
		return -EINVAL;
	err = begin_once(live, sink);
	if (err)
		return err;
	err = drain_to_cut(live, sink);
	if (err)
		return err;
	return send_end(sink);
}

int live_restart(struct live *live)
{
	struct record_sink nowhere = { discard };

	return live->overwrite ? -EINVAL : drain_to_cut(live, &nowhere);
}

static int refuse(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	return -ECANCELED;
}

static int send_with_rings(struct live *live, struct late_start *late)
{
	struct record_sink refuser = { refuse };
	int err = device_hold(live->device), released;

	if (err)
		return err;
	err = drain_all_sideband(live, &live->keeper) ?: send_beginning(live, &late->sink);
	/* Only device_snapshot() releases the rings, so call it even after a failure. */
	released = device_snapshot(live->device, err ? &refuser : &late->sink);
	return err ?: released;
}

static int send_history(struct live *live, struct late_start *late)
{
	int err = tick_now(live);

	if (!err)
		err = drain_all(live, &live->keeper, &live->keeper);
	return err ?: send_beginning(live, &late->sink);
}

int live_snapshot(struct live *live, struct record_sink *sink)
{
	struct late_start late;
	int err;

	if (!live->overwrite)
		return -EINVAL;
	late_start_init(&late, history_since(live), sink);
	err = live->trace_stays_in_rings ? send_with_rings(live, &late) : send_history(live, &late);
	if (!err)
		err = end_guests(live, sink);
	return err ?: send_end(sink);
}
