/* SPDX-License-Identifier: MIT */
/* Adds guest tables to a recording as it is read. For its VM, a table replaces what was recorded.
 */
#ifndef GUEST_REPLAY_H
#define GUEST_REPLAY_H

#include "guest/vm.h"
#include "util/heap.h"

struct guest_replay {
	struct record_sink sink;
	struct record_sink *next;
	const struct guest_tables *tables;
	struct map vms; /* id to struct guest_vm, for those with a table */
	/* Their vCPU records. Sideband may come long before the clock records of its time. */
	struct heap changes;
	uint64_t change_count;
	struct ptwho_vm last_vm;
	struct host_moment now;
};

/* Then send the records to .sink. */
void guest_replay_init(struct guest_replay *replay, const struct guest_tables *tables,
		       struct record_sink *next);
void guest_replay_done(struct guest_replay *replay);

#endif /* GUEST_REPLAY_H */
