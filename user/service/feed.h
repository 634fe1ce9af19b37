/* SPDX-License-Identifier: MIT */
/* The thread that drains a source into a collector: the running host, or stored captures. */
#ifndef SERVICE_FEED_H
#define SERVICE_FEED_H

#include "capture/reader.h"
#include "input/members.h"
#include "live/live.h"
#include "service/collector.h"

/* The caller sets .collector, and then either .refused and .live, or .captures and .speed. */
struct feed {
	struct collector *collector;
	/* Called for each CPU that came online and is not traced. */
	void (*refused)(const struct ptwho_refusal *refusal);
	struct live *live;

	/* A capture cannot be cut at will: its parts are those that it was written with. */
	struct members captures;
	uint64_t speed; /* times as fast as it was recorded; 0 for no limit */
	struct capture_state replayed;

	pthread_t thread;
	int ended_fd; /* readable once the source has ended by itself, or failed */
	atomic_bool stopping;
	_Atomic uint64_t rounds; /* of draining; the watchdog checks that it grows */
	int error;
};

int feed_start(struct feed *feed);

/*
 * Ends the recording in good order, if it has not ended. Returns the source's or the sink's error.
 */
int feed_stop(struct feed *feed);

#endif /* SERVICE_FEED_H */
