// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>

#include "service/snapshot_code.h"
#include "service/snapshot_dir.h"
#include "service/thread.h"
#include "service/triggers.h"
#include "util/util.h"

/* Takes the place of the cool-down after a failure, so that a full disk is not tried without rest.
 */
#define FAILURE_PAUSE_NS (5 * NSEC_PER_SEC)

const char *const trigger_names[TRIGGER_KINDS] = { "stall", "loss", "marker", "request" };

/* Where a thread waits for the result of its request. */
struct reply {
	struct snapshot_file *file;
	int error;
	bool given;
};

/* A trigger that has fired. */
struct job {
	struct trigger_event event;
	uint64_t skipped;    /* events of its kind since the job before it */
	uint64_t last_batch; /* the sequence number at which its snapshot ends */
	struct reply *reply; /* or NULL */
	bool waits, due;
};

struct triggers {
	struct recorder *recorder;
	notice_handler *notify;
	bool patient;
	pthread_t thread;
	bool running;

	pthread_mutex_t lock; /* never held across I/O; the recorder's may be taken under it */
	pthread_cond_t changed;
	struct trigger_config config;
	uint64_t free_bytes;
	struct job jobs[TRIGGER_KINDS]; /* the latest of each kind */
	struct trigger_event
		saved[TRIGGER_KINDS]; /* the latest, or the one that is being written */
	uint64_t paused_until[TRIGGER_KINDS];
	uint64_t skipped[TRIGGER_KINDS];
	struct trigger_figures figures;
	uint64_t analysed;
	bool writing, requests_ended, stopping;
};

/* Keeps the recorder from forgetting an event that waits, or that analysis has yet to find. */
static void tell_recorder(struct triggers *triggers)
{
	uint64_t needed = RECORDER_NEEDS_NOTHING;

	if (trigger_config_watches(&triggers->config))
		needed = triggers->analysed;
	for (int i = 0; i < TRIGGER_KINDS; i++) {
		if (triggers->jobs[i].waits)
			needed = min_u64(needed, triggers->jobs[i].event.start);
	}
	recorder_need(triggers->recorder, needed);
}

/* Doubling keeps the number of extra snapshots to a logarithm of the longest stall. */
static bool is_far_worse(const struct trigger_event *event, const struct trigger_event *other)
{
	return event->kind == TRIGGER_STALL &&
	       (event->end - event->start) / 2 >= other->end - other->start;
}

static bool has_cooled(const struct triggers *triggers, const struct trigger_event *event)
{
	const struct trigger_event *saved = &triggers->saved[event->kind];

	if (event->end < triggers->paused_until[event->kind])
		return false;
	return !saved->end || event->end >= saved->end + triggers->config.cool_down_ns ||
	       is_far_worse(event, saved);
}

/* The markers of different CPUs come in any order, so the earliest wins. The text decides a tie. */
static bool displaces(const struct trigger_event *event, const struct trigger_event *waiting)
{
	if (event->kind != TRIGGER_MARKER)
		return is_far_worse(event, waiting);
	if (event->end != waiting->end)
		return event->end < waiting->end;
	return strcmp(event->text, waiting->text) < 0;
}

/* It is told of in the line of the first snapshot whose event is later. */
static void skip(struct triggers *triggers, const struct trigger_event *event)
{
	struct job *job = &triggers->jobs[event->kind];

	if (job->waits && event->end < job->event.end)
		job->skipped++;
	else
		triggers->skipped[event->kind]++;
	triggers->figures.counts[event->kind][TRIGGER_SKIPPED]++;
}

static bool admit(struct triggers *triggers, const struct trigger_event *event)
{
	const struct job *job = &triggers->jobs[event->kind];

	if (has_cooled(triggers, event) && (!job->waits || displaces(event, &job->event)))
		return true;
	skip(triggers, event);
	return false;
}

bool triggers_admit(struct triggers *triggers, const struct trigger_event *event)
{
	bool admitted;

	pthread_mutex_lock(&triggers->lock);
	admitted = admit(triggers, event);
	pthread_mutex_unlock(&triggers->lock);
	return admitted;
}

static bool fire(struct triggers *triggers, const struct trigger_event *event, struct reply *reply)
{
	struct job *job = &triggers->jobs[event->kind];
	const struct job old = *job;

	if (!admit(triggers, event))
		return false;
	*job = (struct job){ *event, old.waits ? old.skipped : 0, UINT64_MAX, reply,
			     .waits = true };
	if (!old.waits || event->end > old.event.end) {
		job->skipped += triggers->skipped[event->kind];
		triggers->skipped[event->kind] = 0;
	}
	if (old.waits)
		skip(triggers, &old.event);
	tell_recorder(triggers);
	pthread_cond_broadcast(&triggers->changed);
	return true;
}

void triggers_fire(struct triggers *triggers, const struct trigger_event *event)
{
	pthread_mutex_lock(&triggers->lock);
	fire(triggers, event, NULL);
	pthread_mutex_unlock(&triggers->lock);
}

static int fire_request(struct triggers *triggers, struct reply *reply)
{
	uint64_t now = recorder_now(triggers->recorder);
	struct trigger_event event = { TRIGGER_REQUEST, now, now, "a snapshot was asked for" };

	if (!triggers->config.request)
		return -ENOMSG;
	if (!recorder_figures(triggers->recorder).limit)
		return -EOPNOTSUPP;
	if (!now || triggers->stopping)
		return -ENODATA;
	return fire(triggers, &event, reply) ? 0 : -EALREADY;
}

int triggers_request(struct triggers *triggers, struct snapshot_file *ret)
{
	struct reply reply = { ret };
	int err;

	pthread_mutex_lock(&triggers->lock);
	err = fire_request(triggers, ret ? &reply : NULL);
	while (!err && ret && !reply.given)
		pthread_cond_wait(&triggers->changed, &triggers->lock);
	pthread_mutex_unlock(&triggers->lock);
	return err ?: reply.error;
}

void triggers_end_requests(struct triggers *triggers)
{
	pthread_mutex_lock(&triggers->lock);
	triggers->requests_ended = true;
	pthread_cond_broadcast(&triggers->changed);
	pthread_mutex_unlock(&triggers->lock);
}

/* Of the jobs that may be written now, the one with the oldest event; or NULL. */
static struct job *next_job(struct triggers *triggers)
{
	struct job *next = NULL;

	for (int i = 0; i < TRIGGER_KINDS; i++) {
		struct job *job = &triggers->jobs[i];
		bool ended =
			triggers->stopping || (i == TRIGGER_REQUEST && triggers->requests_ended);

		if (job->waits && (job->due || ended) &&
		    (!next || job->event.end < next->event.end))
			next = job;
	}
	return next;
}

static void check_due(struct triggers *triggers, struct job *job, const struct batch *batch)
{
	if (job->waits && !job->due && batch->time >= job->event.end + triggers->config.after_ns) {
		job->due = true;
		job->last_batch = batch->sequence;
		pthread_cond_broadcast(&triggers->changed);
	}
}

void triggers_recorded(struct triggers *triggers, const struct batch *batch)
{
	pthread_mutex_lock(&triggers->lock);
	check_due(triggers, &triggers->jobs[TRIGGER_REQUEST], batch);
	pthread_mutex_unlock(&triggers->lock);
}

void triggers_advance(struct triggers *triggers, const struct batch *batch, uint64_t analysed)
{
	pthread_mutex_lock(&triggers->lock);
	triggers->analysed = analysed;
	tell_recorder(triggers);
	for (int i = 0; i < TRIGGER_KINDS; i++) {
		if (i != TRIGGER_REQUEST)
			check_due(triggers, &triggers->jobs[i], batch);
	}
	while (triggers->patient && (triggers->writing || next_job(triggers)))
		pthread_cond_wait(&triggers->changed, &triggers->lock);
	pthread_mutex_unlock(&triggers->lock);
}

static int save(const struct snapshot_place *place, struct snapshot *snapshot,
		const struct trigger_event *event, const struct snapshot_limits *limits,
		notice_handler *notify, struct snapshot_file *ret)
{
	int err = snapshot_pack(snapshot);

	snapshot->triggered = true;
	if (!err)
		err = snapshot_shorten(snapshot, limits->budget, event->end);
	if (err)
		return err;

	/* The time before the event gives way to the code, but the event itself does not. */
	snapshot_add_code(snapshot, notify);
	if (snapshot_shorten(snapshot, limits->budget, event->start)) {
		snapshot_drop_code(snapshot);
		notify(&(struct notice){ NOTICE_CODE, .error = -E2BIG });
	}
	return snapshot_dir_save(place, snapshot, limits, ret);
}

/* Called with the lock held, which it drops once the job's place is free for the next. */
static void work(struct triggers *triggers, struct job *waiting)
{
	const struct job job = *waiting;
	struct snapshot_place place = recorder_place(triggers->recorder);
	uint64_t since = job.event.start - min_u64(job.event.start, triggers->config.before_ns);
	struct snapshot_limits limits = { triggers->config.budget_bytes, triggers->free_bytes };
	enum trigger_kind kind = job.event.kind;
	const struct trigger_event saved = triggers->saved[kind];
	struct snapshot_file file = {};
	struct snapshot snapshot;
	int err = recorder_hold(triggers->recorder, since, job.last_batch, &snapshot);

	waiting->waits = false;
	triggers->writing = true;
	triggers->saved[kind] = job.event;
	tell_recorder(triggers);
	pthread_cond_broadcast(&triggers->changed);
	pthread_mutex_unlock(&triggers->lock);

	snprintf(file.path, sizeof(file.path), "%s", place.directory);
	if (!err)
		err = save(&place, &snapshot, &job.event, &limits, triggers->notify, &file);
	snapshot_done(&snapshot);
	triggers->notify(&(struct notice){ NOTICE_TRIGGERED, .error = err, .event = &job.event,
					   .file = &file, .skipped = job.skipped });

	pthread_mutex_lock(&triggers->lock);
	if (err) {
		triggers->saved[kind] = saved;
		triggers->paused_until[kind] =
			job.event.end + triggers->config.after_ns + FAILURE_PAUSE_NS;
	}
	triggers->figures.counts[kind][err ? TRIGGER_FAILED : TRIGGER_SAVED]++;
	if (job.reply) {
		*job.reply->file = file;
		job.reply->error = err;
		job.reply->given = true;
	}
	triggers->writing = false;
	pthread_cond_broadcast(&triggers->changed);
}

static void *run(void *argument)
{
	struct triggers *triggers = argument;
	struct job *job;

	thread_become_worker("ptwho-trigger");
	pthread_mutex_lock(&triggers->lock);
	while ((job = next_job(triggers)) || !triggers->stopping) {
		if (job)
			work(triggers, job);
		else
			pthread_cond_wait(&triggers->changed, &triggers->lock);
	}
	pthread_mutex_unlock(&triggers->lock);
	return NULL;
}

void triggers_configure(struct triggers *triggers, const struct collector_config *config)
{
	pthread_mutex_lock(&triggers->lock);
	triggers->config = config->trigger;
	triggers->free_bytes = config->archive.free_bytes;
	tell_recorder(triggers);
	pthread_mutex_unlock(&triggers->lock);
}

struct trigger_figures triggers_figures(struct triggers *triggers)
{
	struct trigger_figures figures;

	pthread_mutex_lock(&triggers->lock);
	figures = triggers->figures;
	pthread_mutex_unlock(&triggers->lock);
	return figures;
}

int triggers_start(struct recorder *recorder, notice_handler *notify, bool patient,
		   struct triggers **ret)
{
	struct triggers *triggers = malloc(sizeof(*triggers));
	int err;

	if (!triggers)
		return -ENOMEM;
	*triggers = (struct triggers){ recorder, notify, patient, .running = true };
	pthread_mutex_init(&triggers->lock, NULL);
	pthread_cond_init(&triggers->changed, NULL);
	err = pthread_create(&triggers->thread, NULL, run, triggers);
	if (err)
		free(triggers);
	else
		*ret = triggers;
	return -err;
}

int triggers_stop(struct triggers *triggers, uint64_t deadline)
{
	int err;

	if (!triggers || !triggers->running)
		return 0;
	pthread_mutex_lock(&triggers->lock);
	triggers->stopping = true;
	pthread_cond_broadcast(&triggers->changed);
	pthread_mutex_unlock(&triggers->lock);
	err = thread_join(triggers->thread, deadline);
	triggers->running = err;
	return err;
}

void triggers_free(struct triggers *triggers)
{
	free(triggers);
}
