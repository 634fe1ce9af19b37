// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>

#include "service/snapshot_dir.h"
#include "service/thread.h"
#include "service/triggers.h"
#include "util/util.h"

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
	struct job jobs[TRIGGER_KINDS]; /* the latest of each kind */
	uint64_t skipped[TRIGGER_KINDS];
	struct trigger_figures figures;
	uint64_t analysed;
	bool requests_ended, stopping;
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

static bool admit(struct triggers *triggers, enum trigger_kind kind, uint64_t time)
{
	const struct job *last = &triggers->jobs[kind];

	if (!last->waits &&
	    (!last->event.end || time >= last->event.end + triggers->config.cool_down_ns))
		return true;
	triggers->skipped[kind]++;
	triggers->figures.counts[kind][TRIGGER_SKIPPED]++;
	return false;
}

bool triggers_admit(struct triggers *triggers, enum trigger_kind kind, uint64_t time)
{
	bool admitted;

	pthread_mutex_lock(&triggers->lock);
	admitted = admit(triggers, kind, time);
	pthread_mutex_unlock(&triggers->lock);
	return admitted;
}

static bool fire(struct triggers *triggers, const struct trigger_event *event, struct reply *reply)
{
	enum trigger_kind kind = event->kind;

	if (!admit(triggers, kind, event->end))
		return false;
	triggers->jobs[kind] =
		(struct job){ *event, triggers->skipped[kind], UINT64_MAX, reply, .waits = true };
	triggers->skipped[kind] = 0;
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
	while (triggers->patient && next_job(triggers))
		pthread_cond_wait(&triggers->changed, &triggers->lock);
	pthread_mutex_unlock(&triggers->lock);
}

static int save(const struct snapshot_place *place, struct snapshot *snapshot,
		const struct trigger_event *event, uint64_t budget, struct snapshot_file *ret)
{
	int err = snapshot_pack(snapshot);

	snapshot->triggered = true;
	if (!err)
		err = snapshot_shorten(snapshot, budget, event->end);
	if (err)
		return err;
	return snapshot_dir_save(place, snapshot, budget, ret);
}

/* Called with the lock held, which it drops once the job's place is free for the next. */
static void work(struct triggers *triggers, struct job *waiting)
{
	const struct job job = *waiting;
	struct snapshot_place place = recorder_place(triggers->recorder);
	uint64_t since = job.event.start - min_u64(job.event.start, triggers->config.before_ns);
	uint64_t budget = triggers->config.budget_bytes;
	struct snapshot_file file = {};
	struct snapshot snapshot;
	int err = recorder_hold(triggers->recorder, since, job.last_batch, &snapshot);

	waiting->waits = false;
	tell_recorder(triggers);
	pthread_cond_broadcast(&triggers->changed);
	pthread_mutex_unlock(&triggers->lock);

	snprintf(file.path, sizeof(file.path), "%s", place.directory);
	if (!err)
		err = save(&place, &snapshot, &job.event, budget, &file);
	snapshot_done(&snapshot);
	triggers->notify(&(struct notice){ NOTICE_TRIGGERED, .error = err, .event = &job.event,
					   .file = &file, .skipped = job.skipped });

	pthread_mutex_lock(&triggers->lock);
	triggers->figures.counts[job.event.kind][err ? TRIGGER_FAILED : TRIGGER_SAVED]++;
	if (job.reply) {
		*job.reply->file = file;
		job.reply->error = err;
		job.reply->given = true;
		pthread_cond_broadcast(&triggers->changed);
	}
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

void triggers_configure(struct triggers *triggers, const struct trigger_config *config)
{
	pthread_mutex_lock(&triggers->lock);
	triggers->config = *config;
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
