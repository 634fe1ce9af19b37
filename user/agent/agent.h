/* SPDX-License-Identifier: MIT */
/*
 * Runs inside a guest. Keeps a table of the guest's address spaces from its BPF sideband, and
 * queues a message for the host at each change.
 */
#ifndef AGENT_AGENT_H
#define AGENT_AGENT_H

#include "guest/vm.h"
#include "record/sink.h"

struct agent {
	struct record_sink sink; /* takes the guest's own sideband */
	bool pti;
	struct map spaces;	    /* by id; includes those that ended recently */
	struct map newest;	    /* pid to the id of its latest space */
	struct guest_images images; /* their times are guest TSCs */
	struct host_moment earlier, later;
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
/* Replaces the outbox with a greeting and the table, for a new reader. */
int agent_restate(struct agent *agent);

#endif /* AGENT_AGENT_H */
