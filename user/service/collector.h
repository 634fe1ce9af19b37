/* SPDX-License-Identifier: MIT */
/*
 * The collector: one source's records to the disk, to live analysis and to a flight recorder.
 *
 *	source -> batches -+-> capture stage  -> rotated files, and packed parts for the recorder
 *	                   +-> analysis stage -> views -> metrics, history, watchers; triggers
 *	                   +-> recorder       -> snapshots
 *
 * The source's thread only copies. A stage that falls behind loses records by itself, and takes up
 * again at the next part. Parts are the source's to begin: see collector_wants_cut().
 */
#ifndef SERVICE_COLLECTOR_H
#define SERVICE_COLLECTOR_H

#include "service/monitor.h"

#define COLLECTOR_PATIENT (1u << 0) /* the source can wait, so nothing is dropped for slowness */
#define COLLECTOR_CAN_CUT (1u << 1) /* the source heeds collector_wants_cut() */

struct collector;

/* Starts the threads, which inherit the caller's signal mask. */
int collector_new(const struct collector_config *config, unsigned int flags, notice_handler *notify,
		  struct collector **ret);

/*
 * Once the source has ended: works off the backlog, closes the file and writes the metrics. Returns
 * 0, a stage's error, or -ETIMEDOUT if a disk holds a thread; the collector cannot be freed then.
 */
int collector_finish(struct collector *collector, uint64_t deadline);
/* Call it after collector_finish(). Accepts NULL. */
void collector_free(struct collector *collector);

/* For the source's thread. The sink fails only for lack of memory. */
struct record_sink *collector_sink(struct collector *collector);
/* Hands on what the sink has taken. Call it after each drain. */
int collector_publish(struct collector *collector);
/*
 * Whether the source should end this part and begin another, as live_cut() does. @share is that of
 * the dump that began this part: see record/dump_pace.h.
 */
bool collector_wants_cut(struct collector *collector, double share);

/* For any other thread. */
void collector_configure(struct collector *collector, const struct collector_config *config);
struct health collector_health(struct collector *collector);
struct monitor *collector_monitor(struct collector *collector);
struct triggers *collector_triggers(struct collector *collector);
/* As client_snapshot(). */
int collector_snapshot(struct collector *collector, struct snapshot_file *ret);
/* Writes all that the recorder holds to @fd instead, and fills in all of @ret but its path. */
int collector_write(struct collector *collector, int fd, struct snapshot_file *ret);

#endif /* SERVICE_COLLECTOR_H */
