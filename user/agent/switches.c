// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "agent/switches.h"
#include "util/array.h"

struct sched_event {
	struct cpu_turn turn;
	uint64_t serial;
	uint16_t type; /* of the record */
	int32_t old_tid;
};

/* Leaves only what the host uses, so that equal threads are equal as bytes. */
static void reduce_thread(struct ptwho_thread *thread)
{
	size_t length = strnlen(thread->comm, sizeof(thread->comm));

	memset(thread->comm + length, 0, sizeof(thread->comm) - length);
	thread->flags &= PTWHO_THREAD_KERNEL;
	thread->parent_pid = 0;
	/* A kernel thread may take up any address space, and leave it, without a switch. */
	if (thread->flags)
		thread->space = (struct ptwho_space){};
	if (!thread->tid)
		*thread = (struct ptwho_thread){ .flags = PTWHO_THREAD_KERNEL };
}

int switches_put(struct switches *switches, const struct ptwho_record *record, const void *payload)
{
	struct sched_event event = { { record->time, .cpu = record->cpu, .is_known = true },
				     switches->serial++,
				     record->type };
	union {
		struct ptwho_thread thread; /* with which the next three begin */
		struct ptwho_placed_thread placed;
		struct ptwho_switch change;
		struct ptwho_exec exec;
		struct ptwho_cgroup_move move;
		struct ptwho_sideband_lost lost;
	} body;

	record_read(&body, sizeof(body), record, payload);
	event.turn.thread = body.thread;
	switch (record->type) {
	case PTWHO_RECORD_SWITCH:
		event.turn.cgroup = body.change.cgroup;
		break;
	case PTWHO_RECORD_THREAD:
		if (!(body.thread.flags & PTWHO_THREAD_RUNNING))
			return 0;
		event.turn.cgroup = body.placed.cgroup;
		break;
	case PTWHO_RECORD_EXEC:
		event.old_tid = body.exec.old_tid;
		break;
	case PTWHO_RECORD_RENAME:
		event.old_tid = body.thread.tid;
		break;
	case PTWHO_RECORD_CGROUP_MOVE:
		event.turn.thread.pid = body.move.pid;
		event.old_tid = body.move.tid;
		event.turn.cgroup = body.move.cgroup;
		break;
	case PTWHO_RECORD_SIDEBAND_LOST:
		event.turn.time = body.lost.since;
		break;
	default:
		return 0;
	}
	if (array_reserve(&switches->events, &switches->event_capacity, switches->event_count + 1))
		return -ENOMEM;
	switches->events[switches->event_count++] = event;
	return 0;
}

static int add_turn(struct switches *switches, struct cpu_turn turn)
{
	struct cpu_turn *latest = map_get(&switches->latest, &turn.cpu);

	if (!latest || array_reserve(&switches->turns, &switches->capacity, switches->count + 1))
		return -ENOMEM;
	reduce_thread(&turn.thread);
	if (turn.is_known == latest->is_known && turn.cgroup == latest->cgroup &&
	    !memcmp(&turn.thread, &latest->thread, sizeof(turn.thread)))
		return 0;
	*latest = switches->turns[switches->count++] = turn;
	return 0;
}

/* Returns whether the event changes what a CPU runs, other than by a switch. */
static bool amend(const struct sched_event *event, struct cpu_turn *turn)
{
	if (!turn->is_known)
		return false;
	turn->time = event->turn.time;
	switch (event->type) {
	case PTWHO_RECORD_SIDEBAND_LOST:
		turn->is_known = false;
		return event->turn.cpu == PTWHO_NO_CPU || event->turn.cpu == turn->cpu;
	case PTWHO_RECORD_CGROUP_MOVE:
		turn->cgroup = event->turn.cgroup;
		return turn->thread.pid == event->turn.thread.pid &&
		       (!event->old_tid || event->old_tid == turn->thread.tid);
	default:
		if (turn->thread.tid != event->old_tid)
			return false;
		turn->thread = event->turn.thread;
		return true;
	}
}

static int take_event(struct switches *switches, const struct sched_event *event)
{
	const struct cpu_turn *latest;

	if (event->type == PTWHO_RECORD_SWITCH || event->type == PTWHO_RECORD_THREAD)
		return add_turn(switches, event->turn);
	map_for_each(&switches->latest, latest) {
		struct cpu_turn turn = *latest;

		if (amend(event, &turn) && add_turn(switches, turn))
			return -ENOMEM;
	}
	return 0;
}

static int compare_events(const void *left, const void *right)
{
	const struct sched_event *a = left, *b = right;

	if (a->turn.time != b->turn.time)
		return a->turn.time < b->turn.time ? -1 : 1;
	return a->serial < b->serial ? -1 : 1;
}

int switches_settle(struct switches *switches, uint64_t time)
{
	struct sched_event *events = switches->events;
	size_t taken = 0;
	int err = 0;

	if (!switches->event_count)
		return 0;
	qsort(events, switches->event_count, sizeof(*events), compare_events);
	while (!err && taken < switches->event_count && events[taken].turn.time <= time)
		err = take_event(switches, &events[taken++]);
	switches->event_count -= taken;
	memmove(events, events + taken, switches->event_count * sizeof(*events));
	return err;
}

int switches_trim(struct switches *switches, uint64_t time, size_t most)
{
	struct cpu_turn *turns = switches->turns;
	size_t dropped = 0;

	while (dropped < switches->count &&
	       (turns[dropped].time < time || switches->count - dropped > most)) {
		struct cpu_turn *before = map_get(&switches->before, &turns[dropped].cpu);

		if (!before)
			return -ENOMEM;
		*before = turns[dropped++];
		switches->trimmed = before->time;
	}
	switches->count -= dropped;
	if (dropped)
		memmove(turns, turns + dropped, switches->count * sizeof(*turns));
	return 0;
}

void switches_init(struct switches *switches)
{
	*switches = (struct switches){ .before = MAP_OF(uint32_t, struct cpu_turn),
				       .latest = MAP_OF(uint32_t, struct cpu_turn) };
}

void switches_done(struct switches *switches)
{
	free(switches->events);
	free(switches->turns);
	map_clear(&switches->before);
	map_clear(&switches->latest);
}
