/* SPDX-License-Identifier: MIT */
/* Inside a guest: keeps the table of its address spaces from the sideband, and tells of changes. */
#ifndef AGENT_AGENT_H
#define AGENT_AGENT_H

#include "guest/vm.h"
#include "record/sink.h"

struct agent {
	struct record_sink sink; /* takes the guest's own sideband */
	bool pti;
	struct map spaces;	    /* by id; those that ended a moment ago too */
	struct map newest;	    /* pid to the id of its latest space */
	struct guest_images images; /* dated by the TSC */
	struct host_moment earlier, later;
	struct message_list outbox; /* the caller sends these, and empties the list */
};

void agent_init(struct agent *agent, bool pti, const struct host_moment *now);
void agent_done(struct agent *agent);

/* Call it before each drain of the sideband: records are dated by the last two moments. */
void agent_set_clock(struct agent *agent, const struct host_moment *now);

/* These return 0 or -ENOMEM. After a whole drain: says that all up to that moment is sent. */
int agent_vouch(struct agent *agent);
/* Replaces the outbox with a greeting and the table, for a new reader. */
int agent_restate(struct agent *agent);

#endif /* AGENT_AGENT_H */
