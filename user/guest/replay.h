/* SPDX-License-Identifier: MIT */
/*
 * Adds the names from guest tables to a recording as it is read. A VM's table replaces the guest
 * records that were recorded for that VM.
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
	/*
	 * Those VMs' vCPU records, queued by time: sideband may come long before the clock records
	 * of the same time.
	 */
	struct heap changes;
	uint64_t change_count;
	struct ptwho_vm last_vm;
	struct host_moment now;
};

/* After this, send the input's records to .sink. */
void guest_replay_init(struct guest_replay *replay, const struct guest_tables *tables,
		       struct record_sink *next);
void guest_replay_done(struct guest_replay *replay);

#endif /* GUEST_REPLAY_H */
