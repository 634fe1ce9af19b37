// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "attrib/cgroups.h"
#include "attrib/vm_exits.h"
#include "record/host_time.h"
#include "stats/holders.h"
#include "stats/projection.h"
#include "stats/stall_holders.h"
#include "stats/stalls.h"
#include "util/util.h"

/*
 * Further holders of one stall are joined in groups, and past as many of those they are unknown. So
 * memory is bounded however long it lasts.
 */
#define MAX_HOLDERS 1024

/* The holders of past stalls are forgotten when there are this many. */
#define MAX_KNOWN_HOLDERS 16384

/* Enough for an absence with one wait: who was interrupted, and the wait's beginning and end. */
#define MAX_TICKETS 3

struct details {
	struct identity who; /* its .where is WHERE_UNKNOWN until something is known */
	struct map holders;
};

/* A time for which a vCPU is out of its guest and not halted. Most turn out too short to matter. */
struct absence {
	struct waiter waiter;
	struct absence *next;
	struct details *details; /* made when first needed */
	uint64_t epoch;		 /* in which it began, or 0 if its calls cannot all be taken back */
	struct call_ticket tickets[MAX_TICKETS];
	uint32_t ticket_count;
	uint64_t start, end; /* until it ends, .end is the time up to which its parts are summed */
	uint64_t steal, throttled, blocked;
	uint64_t left_at, back_at; /* when its thread first left a CPU, and last got one */
	uint64_t longest_wait, longest_throttle;
	uint32_t cpu, quota; /* of those two */
	uint32_t departures; /* of its thread from a CPU */
	uint32_t sequence;   /* of the exit that began it */
	int32_t tid, exit_reason;
	uint32_t flags;
	bool needs_entry; /* only an entry would show that the vCPU wanted to run */
};

struct track {
	struct absence *open;	  /* or NULL */
	struct vcpu_interval now; /* its .vcpu lasts as long as the track */
	bool has_holders;	  /* .queues knows .open to be waiting */
	bool halting;
	uint16_t halt_reason;
};

static struct absence *absence_of(struct waiter *waiter)
{
	return container_of(waiter, struct absence, waiter);
}

static struct details *get_details(struct absence *absence)
{
	if (absence->details)
		return absence->details;
	absence->details = malloc(sizeof(*absence->details));
	if (absence->details)
		*absence->details = (struct details){ NOBODY, holders_new() };
	return absence->details;
}

static void free_details(struct absence *absence)
{
	if (absence->details)
		map_clear(&absence->details->holders);
	free(absence->details);
	absence->details = NULL;
}

static int add_holder(struct stalls *stalls, struct map *holders, const struct stolen_time *part)
{
	const struct identity *who = part->holder;
	struct identity group;

	if (map_count(holders) >= MAX_HOLDERS && !holders_have(holders, who)) {
		group = holder_group_of(who);
		who = &group;
		if (map_count(holders) >= 2ul * MAX_HOLDERS && !holders_have(holders, who))
			return 0;
		if (queue_waits_keep(&stalls->queues, &who))
			return -ENOMEM;
	}
	return holders_add(holders, who, part->end - part->start, part->end);
}

static int add_stolen(struct queue_waits *queues, const struct stolen_time *part)
{
	struct stalls *stalls = container_of(queues, struct stalls, queues);
	struct details *details;
	int err;

	pthread_mutex_lock(&stalls->lock);
	details = get_details(absence_of(part->waiter));
	err = details ? add_holder(stalls, &details->holders, part) : -ENOMEM;
	pthread_mutex_unlock(&stalls->lock);
	return err;
}

static int note_interrupted(const struct cpu_call *call)
{
	struct stalls *stalls = call->context;
	struct waiter *waiter = call->subject;
	const struct identity *who;
	struct details *details;

	if (waiter->is_ignored)
		return 0;
	who = exit_cause(&stalls->causes, call->cpu, waiter->vm_id, waiter->vcpu, call->start);
	if (!who)
		return 0;
	pthread_mutex_lock(&stalls->lock);
	details = get_details(absence_of(waiter));
	if (details)
		details->who = *who;
	pthread_mutex_unlock(&stalls->lock);
	return details ? 0 : -ENOMEM;
}

static struct absence *begin(struct stalls *stalls, struct track *track, uint64_t time,
			     uint32_t cpu, uint32_t flags)
{
	struct absence *absence = stalls->spare ?: calloc(1, sizeof(*absence));
	const struct identity *vcpu = track->now.vcpu;

	if (!absence)
		return NULL;
	stalls->spare = absence->next;
	*absence = (struct absence){
		.waiter = { vcpu->vm_id, vcpu->vcpu },
		.epoch = analysis_open_epoch(stalls->analysis),
		.start = time,
		.end = time,
		.cpu = cpu,
		.tid = track->now.tid,
		.exit_reason = NO_ID,
		.flags = flags,
	};
	return track->open = absence;
}

/* @err is that of the call that has just been made on @cpu for the absence. Returns it. */
static int note_call(struct stalls *stalls, struct absence *absence, uint32_t cpu, int err)
{
	if (err || absence->ticket_count == MAX_TICKETS ||
	    absence->epoch != analysis_open_epoch(stalls->analysis))
		absence->epoch = 0;
	if (absence->epoch)
		absence->tickets[absence->ticket_count++] =
			analysis_last_call(stalls->analysis, cpu);
	return err;
}

/*
 * Nearly all absences are unwanted, and end in the epoch in which they began. Without their calls
 * they can be used again at once, while they are still in the cache.
 */
static bool take_back(struct stalls *stalls, struct absence *absence)
{
	if (!absence->epoch || absence->epoch != analysis_open_epoch(stalls->analysis))
		return false;
	while (absence->ticket_count)
		analysis_cancel_call(stalls->analysis, absence->tickets[--absence->ticket_count]);
	absence->next = stalls->spare;
	stalls->spare = absence;
	return true;
}

static int stop_waiting(struct stalls *stalls, struct track *track)
{
	if (!track->has_holders)
		return 0;
	track->has_holders = false;
	return note_call(
		stalls, track->open, track->now.cpu,
		wait_end(&stalls->queues, &track->open->waiter, track->now.cpu, track->open->end));
}

/* The calls on its CPUs may be still to run, so it is kept until the analysis has settled. */
static int finish(struct stalls *stalls, struct track *track, bool is_stall)
{
	uint64_t shortest = host_time_from_ns(analysis_host(stalls->analysis), MIN_STALL_NS);
	struct absence *absence = track->open;
	int err = stop_waiting(stalls, track);
	struct details *details;

	track->open = NULL;
	absence->waiter.is_ignored =
		!is_stall || absence->end < absence->start + shortest ||
		!stalls->wants(stalls, track->now.vcpu, absence->start, absence->end);
	if (absence->waiter.is_ignored && take_back(stalls, absence))
		return err;
	*stalls->ended_tail = absence;
	stalls->ended_tail = &absence->next;
	if (err || absence->waiter.is_ignored)
		return err;
	details = get_details(absence);
	if (!details)
		return -ENOMEM;
	if (details->who.where == WHERE_UNKNOWN)
		details->who = *track->now.vcpu;
	return 0;
}

static bool is_off_cpu(const struct track *track)
{
	return track->now.state != PTWHO_RUN_RUNNING && track->now.state != PTWHO_RUN_UNKNOWN;
}

/* Its entry was not recorded. That may have come at any time after its thread last got a CPU. */
static int break_off(struct stalls *stalls, struct track *track)
{
	struct absence *absence = track->open;

	absence->flags |= STALL_PARTIAL;
	if (!is_off_cpu(track))
		absence->end = min_u64(absence->end, absence->back_at);
	return finish(stalls, track, absence->departures && !absence->needs_entry);
}

static void add_part(struct absence *absence, const struct vcpu_interval *part, uint64_t time)
{
	if (part->state == PTWHO_RUN_BLOCKED)
		absence->blocked += time;
	if (part->state != PTWHO_RUN_READY)
		return;
	absence->steal += time;
	absence->throttled += part->quota ? time : 0;
	if (time > absence->longest_wait) {
		absence->longest_wait = time;
		absence->cpu = part->cpu;
	}
	if (part->quota && time > absence->longest_throttle) {
		absence->longest_throttle = time;
		absence->quota = part->quota;
	}
}

/* Sums the open absence up to @time. It ends where the trace does not cover its CPU. */
static int advance(struct stalls *stalls, struct track *track, uint64_t time)
{
	struct absence *absence = track->open;
	uint64_t start, end;
	bool is_traced;

	if (!absence)
		return 0;
	start = absence->end;
	end = time = max_u64(time, start);
	is_traced = analysis_clip(stalls->analysis, track->now.cpu, &start, &end);
	if (!is_traced || (start > absence->end && absence->end > absence->start))
		return break_off(stalls, track);
	if (start > absence->start && absence->end == absence->start) {
		absence->start = start;
		absence->flags |= STALL_PARTIAL;
	}
	add_part(absence, &track->now, end - start);
	absence->end = end;
	return end < time ? break_off(stalls, track) : stop_waiting(stalls, track);
}

/* No exit has begun an absence, and its thread is now off its CPU. */
static int begin_off_cpu(struct stalls *stalls, struct track *track, enum vcpu_news news,
			 const struct vcpu_interval *next)
{
	bool woke = track->now.state == PTWHO_RUN_HALTED;
	bool was_polling = track->halting && track->now.state == PTWHO_RUN_RUNNING;
	uint32_t flags = woke ? STALL_AFTER_HALT : STALL_PARTIAL;

	/* Without the exit before it, only a dump can tell a sleep on the host from a halt. */
	if (next->state == PTWHO_RUN_BLOCKED && news != VCPU_IS_FOUND)
		return 0;
	if (!begin(stalls, track, next->start, next->cpu, was_polling ? 0 : flags))
		return -ENOMEM;
	/* A paused VM is found blocked by each dump, and a vCPU may be preempted on its way to
	 * sleep. */
	track->open->needs_entry = next->state == PTWHO_RUN_BLOCKED || was_polling;
	track->open->exit_reason = was_polling ? track->halt_reason : NO_ID;
	track->open->departures = 1;
	track->open->left_at = next->start;
	return 0;
}

/* If the exit that began an absence was not seen, it may have been a halt. */
static bool may_be_halt(const struct track *track, const struct vcpu_interval *next)
{
	return next->state == PTWHO_RUN_HALTED ||
	       (next->state == PTWHO_RUN_BLOCKED && !is_off_cpu(track) &&
		track->open->exit_reason == NO_ID);
}

static int take_change(struct vcpu_watcher *watcher, enum vcpu_news news,
		       const struct vcpu_interval *next)
{
	struct stalls *stalls = container_of(watcher, struct stalls, watcher);
	struct track *track = map_get(&stalls->tracks, &next->tid);
	bool waits = next->state == PTWHO_RUN_READY || next->state == PTWHO_RUN_BLOCKED;
	int err;

	if (!track)
		return -ENOMEM;
	track->now.vcpu = next->vcpu;
	track->now.tid = next->tid;
	err = advance(stalls, track, next->start);
	if (err)
		return err;

	/* One that goes back to sleep had no work, and one that ends did not want to run either. */
	if (track->open && (may_be_halt(track, next) || news == VCPU_IS_GONE)) {
		err = finish(stalls, track, false);
	} else if (track->open && next->state == PTWHO_RUN_UNKNOWN) {
		err = break_off(stalls, track);
	} else if (track->open && waits && !is_off_cpu(track)) {
		if (!track->open->departures++)
			track->open->left_at = next->start;
	} else if (track->open && !waits) {
		track->open->back_at = next->start;
	} else if (!track->open && waits) {
		err = begin_off_cpu(stalls, track, news, next);
	}

	track->now = *next;
	track->halting &= next->state != PTWHO_RUN_UNKNOWN;
	track->has_holders = track->open && next->is_held;
	if (!err && track->has_holders)
		err = note_call(
			stalls, track->open, next->cpu,
			wait_begin(&stalls->queues, &track->open->waiter, next->cpu, next->start));
	if (news == VCPU_IS_GONE)
		map_remove(&stalls->tracks, track);
	return err;
}

/* @exit dates the entry before it. That ended the absence, unless exits in between are missing. */
static int end_at_entry(struct stalls *stalls, struct track *track,
			const struct ptwho_vm_exit *exit)
{
	struct absence *absence = track->open;
	int err;

	if (is_off_cpu(track) || exit->entered < absence->end ||
	    (!absence->departures && exit->sequence != absence->sequence + 1))
		return finish(stalls, track, false);
	if (!exit->dropped) {
		err = advance(stalls, track, exit->entered);
		return err || !track->open ? err : finish(stalls, track, true);
	}
	/* Any of them may have been a halt, and it may have run between two departures. */
	if (absence->departures != 1 || absence->blocked)
		return finish(stalls, track, false);
	absence->start = max_u64(absence->start, absence->left_at);
	absence->exit_reason = NO_ID;
	return break_off(stalls, track);
}

static int take_exit(struct vcpu_watcher *watcher, const struct identity *vcpu,
		     const struct ptwho_record *record, const struct ptwho_vm_exit *exit)
{
	struct stalls *stalls = container_of(watcher, struct stalls, watcher);
	struct track *track = map_get(&stalls->tracks, &record->tid);
	struct cpu_call call = { note_interrupted, stalls, .start = exit->entered,
				 .cpu = record->cpu };
	int err;

	if (!track)
		return -ENOMEM;
	err = track->open ? end_at_entry(stalls, track, exit) : 0;
	track->now = (struct vcpu_interval){ vcpu, .tid = record->tid, .cpu = record->cpu,
					     .state = PTWHO_RUN_RUNNING };
	track->halting = vm_exit_halts(exit->reason);
	track->halt_reason = exit->reason;
	if (err || track->halting)
		return err;
	if (!begin(stalls, track, record->time, record->cpu, 0))
		return -ENOMEM;
	track->open->sequence = exit->sequence;
	track->open->exit_reason = (uint16_t)exit->reason;
	call.subject = &track->open->waiter;
	return note_call(stalls, track->open, call.cpu,
			 analysis_call_on_cpu(stalls->analysis, &call));
}

static int tell(struct stalls *stalls, const struct absence *absence)
{
	const char *quota = cgroups_path(analysis_cgroups(stalls->analysis), absence->quota) ?: "";
	struct stall stall = {
		.who = absence->details->who,
		.start = absence->start,
		.end = absence->end,
		.steal = absence->steal,
		.throttled = absence->throttled,
		.blocked = absence->blocked,
		.host_time = absence->end - absence->start - absence->steal - absence->blocked,
		.tid = absence->tid,
		.cpu = absence->cpu,
		.exit_reason = absence->exit_reason,
		.flags = absence->flags,
	};

	if (absence->exit_reason == NO_ID)
		stall.who = identity_of_vcpu(&stall.who);
	stall.who.vmcs = NO_ADDRESS;
	text_copy(stall.quota, sizeof(stall.quota), quota, strlen(quota));
	if (stall_set_holders(&stall, &absence->details->holders))
		return -ENOMEM;
	return stalls->found(stalls, &stall);
}

static int forget_holders(struct stalls *stalls)
{
	const struct track *track;
	struct holder *holder;
	struct map old;
	int err = queue_waits_renew(&stalls->queues, &old);

	map_for_each(&stalls->tracks, track) {
		if (!track->open || !track->open->details)
			continue;
		map_for_each(&track->open->details->holders, holder)
			err = err ?: queue_waits_keep(&stalls->queues, &holder->who);
	}
	map_clear(&old);
	return err;
}

int stalls_finish(struct stalls *stalls)
{
	int err = 0;

	while (stalls->ended) {
		struct absence *absence = stalls->ended;

		if (!err && !absence->waiter.is_ignored)
			err = tell(stalls, absence);
		free_details(absence);
		stalls->ended = absence->next;
		absence->next = stalls->spare;
		stalls->spare = absence;
	}
	stalls->ended_tail = &stalls->ended;
	if (!err && map_count(&stalls->queues.holders) > MAX_KNOWN_HOLDERS)
		err = forget_holders(stalls);
	return err;
}

static int settle(struct listener *listener)
{
	return stalls_finish(container_of(listener, struct stalls, listener));
}

void stalls_init(struct stalls *stalls, struct vcpu_states *states)
{
	memset(stalls, 0, sizeof(*stalls));
	stalls->watcher = (struct vcpu_watcher){ take_change, take_exit };
	stalls->listener =
		(struct listener){ .settled = settle, .sums = true, .times_exits = true };
	stalls->analysis = states->analysis;
	stalls->tracks = MAP_OF(int32_t, struct track);
	stalls->ended_tail = &stalls->ended;
	stalls->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	states->watcher = &stalls->watcher;
	queue_waits_init(&stalls->queues, states->analysis);
	stalls->queues.holder_of = process_holder_of;
	stalls->queues.stolen = add_stolen;
	exit_causes_init(&stalls->causes, states->analysis);
	analysis_listen(states->analysis, &stalls->listener);
}

static void free_absences(struct absence *absence)
{
	for (struct absence *next; absence; absence = next) {
		next = absence->next;
		free_details(absence);
		free(absence);
	}
}

void stalls_done(struct stalls *stalls)
{
	struct track *track;

	map_for_each(&stalls->tracks, track)
		free_absences(track->open);
	map_clear(&stalls->tracks);
	free_absences(stalls->ended);
	free_absences(stalls->spare);
	exit_causes_done(&stalls->causes);
	queue_waits_done(&stalls->queues);
}
