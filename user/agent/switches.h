/* SPDX-License-Identifier: MIT */
/*
 * Follows which thread each of the guest's CPUs runs. It puts the CPUs' records in one order of
 * time, and keeps the latest, for a host that has just begun to record.
 */
#ifndef AGENT_SWITCHES_H
#define AGENT_SWITCHES_H

#include "record/sink.h"
#include "util/map.h"

/* From .time on, a CPU runs this. */
struct cpu_turn {
	uint64_t time;
	struct ptwho_thread thread;
	uint64_t cgroup;
	uint32_t cpu;
	bool is_known;
};

struct switches {
	struct sched_event *events; /* not yet in order */
	size_t event_count, event_capacity;
	uint64_t serial;
	struct cpu_turn *turns; /* the history, in order */
	size_t count, capacity;
	uint64_t trimmed; /* the time of the last turn that was dropped from it */
	struct map before,
		latest; /* by CPU, the last turn before the history, and the last of all */
};

void switches_init(struct switches *switches);
void switches_done(struct switches *switches);

/* These return 0 or -ENOMEM. This one steps over records that do not concern it. */
int switches_put(struct switches *switches, const struct ptwho_record *record, const void *payload);
/* All records up to @time have come. Appends their turns to the history. */
int switches_settle(struct switches *switches, uint64_t time);
/* Drops the history's turns from before @time, and the oldest of any more than @most. */
int switches_trim(struct switches *switches, uint64_t time, size_t most);

#endif /* AGENT_SWITCHES_H */
