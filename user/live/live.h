/* SPDX-License-Identifier: MIT */
/*
 * The running host as one source of records: the device and the sideband, in the order that
 * record/sink.h asks for, from the host record to the end record.
 *
 *	live_open(&config, &failure, &live);
 *	live_follow(live, sink, &follower);
 *	live_finish(live, sink);
 *	live_close(live);
 *
 * The same loop serves a flight recorder (PTWHO_OVERWRITE). Its drains send nothing and only keep
 * the latest records in memory; live_snapshot() and live_finish() each send a whole recording.
 *
 * Calls return 0, or a negative errno that may be the sink's. Use one thread at a time.
 */
#ifndef LIVE_LIVE_H
#define LIVE_LIVE_H

#include <ptwho/uapi.h>

#include "guest/agent_server.h"
#include "live/introspector.h"
#include "live/sideband.h"

#define LIVE_PERIOD_MS	       SIDEBAND_PERIOD_MS
#define LIVE_MIN_HISTORY_BYTES (64ULL << 10)

struct live_config {
	struct ptwho_config trace;
	unsigned int topics;	 /* enum sideband_topic; 0 for no sideband */
	uint64_t sideband_bytes; /* see struct sideband_config */
	/* The sideband that a flight recorder keeps. By default as much as its rings hold. */
	uint64_t history_bytes;
	struct sideband_observer observer;
	struct agent_server_config guests;   /* its lists must outlive the source */
	struct introspect_config introspect; /* likewise */
};

enum live_step {
	LIVE_OPEN_DEVICE,   /* the errors are those of device_open() */
	LIVE_OPEN_SIDEBAND, /* those of sideband_open() */
	LIVE_OPEN_CHANNEL,  /* those of a socket */
	LIVE_START_TRACE,   /* see the refusal, unless its reason is PTWHO_REASON_NONE */
};

struct live_failure {
	enum live_step step;
	struct ptwho_refusal refusal;
	const struct channel_spec *channel; /* LIVE_OPEN_CHANNEL */
};

enum follow_end {
	FOLLOW_STOP = 1, /* .drained returned this */
	FOLLOW_TIMED_OUT,
	FOLLOW_HUNG_UP, /* the module has stopped the trace, as it does before a reboot */
};

/* All but .drained may be left zero. */
struct follower {
	/* Called after each drain. Returns 0 to go on, FOLLOW_STOP or a negative errno. */
	int (*drained)(void *context);
	void *context;
	uint64_t deadline; /* by host_now() */
	/* Takes the place of poll(), for a caller that also waits for something else. */
	void (*wait)(void *context, int fd, int ms);
	/* Called for each CPU that came online and is not traced. */
	void (*refused)(const struct ptwho_refusal *refusal);
};

struct device;
struct live;

/* Starts tracing, and fills in the defaults of @config. */
int live_open(struct live_config *config, struct live_failure *failure, struct live **ret);
/* Accepts NULL. */
void live_close(struct live *live);

/* POLLHUP means that the module has stopped the trace, as it does before a reboot. */
int live_fd(const struct live *live);
/* As agent_server_set_channels(), while the trace runs. */
int live_set_channels(struct live *live, const struct agent_server_config *config,
		      const struct channel_spec **failed);
/* The device, for reading its counters and its status. */
const struct device *live_device(const struct live *live);
/* NULL unless VMs are introspected. */
const struct introspector *live_introspector(const struct live *live);

int live_drain(struct live *live, struct record_sink *sink);
/* Drains and waits in turn. Returns an enum follow_end or a negative errno. */
int live_follow(struct live *live, struct record_sink *sink, struct follower *follower);
/* As a drain, but of everything up to now rather than up to each CPU's last tick. */
int live_flush(struct live *live, struct record_sink *sink);
/* Stops tracing, and sends the rest and the end record. */
int live_finish(struct live *live, struct record_sink *sink);

/*
 * Cuts the stream without a pause in the trace: sends everything up to now, and the end record.
 * The next drain begins a recording that stands alone, at the clock records where this one ends.
 * Sideband from the moment of the cut is in both. Not for a flight recorder.
 */
int live_cut(struct live *live, struct record_sink *sink);
/* The share of the dump that began this part, for part_is_due() in record/dump_pace.h. */
double live_dump_share(const struct live *live);
/* After a sink has failed: drops what is waiting, so that the next drain begins as after a cut. */
int live_restart(struct live *live);

/* A flight recorder's contents, as far back as both trace and sideband reach. Tracing goes on. */
int live_snapshot(struct live *live, struct record_sink *sink);

#endif /* LIVE_LIVE_H */
