/* SPDX-License-Identifier: MIT */
/*
 * Runs inside a guest. Keeps a table of the guest's address spaces from its BPF sideband, and
 * queues a message for the host at each change, and at each switch of threads.
 */
#ifndef AGENT_AGENT_H
#define AGENT_AGENT_H

#include "agent/switch_sender.h"
#include "guest/vm.h"
#include "record/sink.h"

struct agent {
	struct record_sink sink; /* takes the guest's own sideband */
	bool pti;
	struct map spaces;	    /* by id; includes those that ended recently */
	struct map newest;	    /* pid to the id of its latest space */
	struct guest_images images; /* their times are guest TSCs */
	struct host_moment earlier, later;
	struct switches switches;
	struct switch_sender sender;
	size_t dumped_cgroups;
	uint64_t settled;	    /* ns: the switches up to here are in the history */
	uint64_t newest_name;	    /* ns: the latest record from any but the CPUs' own queues */
	struct message_list outbox; /* the caller sends these, and empties the list */
};

void agent_init(struct agent *agent, bool pti, const struct host_moment *now);
void agent_done(struct agent *agent);

/*
 * Call it before each drain of the sideband. The last two (TSC, ns) pairs convert the records'
 * times to TSC.
 */
void agent_set_clock(struct agent *agent, const struct host_moment *now);

/*
 * These return 0 or -ENOMEM. Call agent_vouch() after a complete drain: it queues a WIRE_CLOCK,
 * which tells the host that everything before the last agent_set_clock() has been sent.
 */
int agent_vouch(struct agent *agent);
/*
 * Merges the switches into the outbox. Call it last in each round, after the CPUs' queues have been
 * drained once more. Without @sends they are only kept, for a host that may come.
 */
int agent_add_switches(struct agent *agent, bool sends);
/* Returns whether it has forgotten the cgroups, since most had long ended. A dump must follow. */
bool agent_drop_cgroups(struct agent *agent);
/* Replaces the outbox with a greeting and the table, for a new reader. */
int agent_restate(struct agent *agent);

#endif /* AGENT_AGENT_H */
