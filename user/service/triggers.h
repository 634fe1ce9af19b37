/* SPDX-License-Identifier: MIT */
/*
 * Turns an event into a snapshot of the time around it, on a thread of its own.
 *
 * A trigger that fires waits until the analysis stage has come .after_ns past its event. Then the
 * thread writes the snapshot and reports it. Each kind has one such place to wait in, and its own
 * cool-down, so that frequent losses or markers hide no stall. Times are on the trace's clock.
 */
#ifndef SERVICE_TRIGGERS_H
#define SERVICE_TRIGGERS_H

#include "service/recorder.h"

enum trigger_outcome {
	TRIGGER_SAVED,
	TRIGGER_SKIPPED, /* in the cool-down, or for another of its kind that waited */
	TRIGGER_FAILED,
	TRIGGER_OUTCOMES
};

struct trigger_figures {
	uint64_t counts[TRIGGER_KINDS][TRIGGER_OUTCOMES];
};

/* As in the settings and the metrics. */
extern const char *const trigger_names[TRIGGER_KINDS];

struct triggers;

/* With @patient, triggers_advance() waits for the snapshots, so that none is skipped for slowness.
 */
int triggers_start(struct recorder *recorder, notice_handler *notify, bool patient,
		   struct triggers **ret);
/*
 * Writes the snapshots that still wait, with what time there is after their events. Returns 0, or
 * -ETIMEDOUT if the disk holds the thread. This and triggers_free() accept NULL.
 */
int triggers_stop(struct triggers *triggers, uint64_t deadline);
void triggers_free(struct triggers *triggers);

/* The rest are for any thread. */
void triggers_configure(struct triggers *triggers, const struct collector_config *config);
struct trigger_figures triggers_figures(struct triggers *triggers);

/* Whether @event, which has no text yet, is worth describing. If not, it is counted as skipped. */
bool triggers_admit(struct triggers *triggers, const struct trigger_event *event);
/* Waits for nothing. The event may still be skipped. */
void triggers_fire(struct triggers *triggers, const struct trigger_event *event);

/*
 * Fires a request. With @ret, it waits for the snapshot. Returns as client_snapshot() does,
 * -EALREADY if the request is skipped, or -ENOMSG if requests are turned off.
 */
int triggers_request(struct triggers *triggers, struct snapshot_file *ret);
/* The source has ended, so requests should wait no longer for the time after them. */
void triggers_end_requests(struct triggers *triggers);

/* The recorder has @batch. A request goes by this, so that a slow analysis does not delay it. */
void triggers_recorded(struct triggers *triggers, const struct batch *batch);
/* The analysis stage has taken @batch, and has fired for all events that ended before @analysed. */
void triggers_advance(struct triggers *triggers, const struct batch *batch, uint64_t analysed);

#endif /* SERVICE_TRIGGERS_H */
