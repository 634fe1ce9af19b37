/* SPDX-License-Identifier: MIT */
/*
 * What a guest has said of its threads: which one each vCPU runs, and the cgroups that they are in.
 * It is kept so that a later recording can be told again. The guest writes it, so it is bounded.
 */
#ifndef GUEST_THREADS_H
#define GUEST_THREADS_H

#include "guest/wire.h"
#include "record/sink.h"
#include "util/map.h"

struct guest_thread_table {
	struct map slots;   /* to struct wire_thread, by which an agent's switches are short */
	struct map running; /* APIC id to struct ptwho_guest_switch */
	struct map cgroups; /* number to struct ptwho_guest_cgroup */
};

void guest_thread_table_init(struct guest_thread_table *table);
/* It may be used again afterwards. */
void guest_thread_table_clear(struct guest_thread_table *table);

/*
 * These return 0, -ENOMEM or the sink's error. The first two note a record and send it, unless its
 * number is out of bounds.
 */
int guest_send_switch(struct guest_thread_table *table, const struct ptwho_guest_switch *change,
		      uint64_t time, struct record_sink *sink);
int guest_send_cgroup(struct guest_thread_table *table, const struct ptwho_guest_cgroup *cgroup,
		      uint64_t time, struct record_sink *sink);
/* Takes a WIRE_THREAD, WIRE_SWITCH or WIRE_CGROUP, and steps over any other. */
int guest_hear_of_threads(struct guest_thread_table *table, const struct guest_message *message,
			  uint64_t vm_id, enum ptwho_name_source source, uint64_t time,
			  struct record_sink *sink);
int guest_restate_threads(const struct guest_thread_table *table, uint64_t time,
			  struct record_sink *sink);

#endif /* GUEST_THREADS_H */
