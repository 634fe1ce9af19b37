/* SPDX-License-Identifier: MIT */
/*
 * `record --overwrite --trigger`. Triggers need a live analysis and snapshots that the drain does
 * not wait for, so the records go to the service's collector, without its files and metrics.
 */
#ifndef CLI_RECORD_RECORD_FLIGHT_H
#define CLI_RECORD_RECORD_FLIGHT_H

#include "live/live.h"
#include "service/config.h"

struct flight;

/*
 * Snapshots are named @path.N. A size of 0 in @bytes stands for the service's default. These calls
 * return 0 or a negative errno.
 */
int flight_new(const char *path, uint64_t bytes, const struct trigger_config *triggers,
	       struct code_writer_config code, struct flight **ret);
/* Accepts NULL. */
void flight_free(struct flight *flight);

struct record_sink *flight_sink(struct flight *flight);

/* Call it after each drain. @sink is the one that leads to flight_sink(). */
int flight_drained(struct flight *flight, struct live *live, struct record_sink *sink);

/* For SIGUSR1. Another thread writes the snapshot, and reports it. */
void flight_snapshot(struct flight *flight);

/* Once the trace has ended: writes the snapshots that still wait, and then all that it holds. */
int flight_finish(struct flight *flight, int fd, const char *name);

#endif /* CLI_RECORD_RECORD_FLIGHT_H */
