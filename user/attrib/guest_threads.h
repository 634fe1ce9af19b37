/* SPDX-License-Identifier: MIT */
/*
 * Which thread each vCPU runs inside its guest, where the guest's switches are recorded. A part of
 * the owners. Each vCPU has a list of turns: the last two from before the epoch, and the epoch's.
 */
#ifndef ATTRIB_GUEST_THREADS_H
#define ATTRIB_GUEST_THREADS_H

#include "attrib/cgroups.h"
#include "attrib/past.h"

struct guest_turn {
	struct instant at;
	uint64_t loaded; /* the last root that a thread of this vCPU is known to have needed */
	struct ptwho_thread thread;
	uint32_t cgroup; /* a number of cgroups.h */
	uint16_t flags;	 /* PTWHO_GUEST_SWITCH_* */
	uint16_t source;
};

struct guest_threads {
	struct map vms;		  /* id to struct guest_vm_threads */
	struct guest_vcpu *grown; /* those with turns to drop, linked */
	struct cgroups *cgroups;
	uint64_t changes;
	bool has_ended_vms;
};

void guest_threads_init(struct guest_threads *threads, struct cgroups *cgroups);
void guest_threads_clear(struct guest_threads *threads);

static inline bool guest_threads_exist(const struct guest_threads *threads)
{
	return map_count(&threads->vms);
}

/* Steps over the records that do not concern it. Returns 0 or -ENOMEM. */
int guest_threads_put(struct guest_threads *threads, const struct ptwho_record *record,
		      const void *payload, struct instant at);

/* Nobody will look from before the last record any more. */
void guest_threads_drop_past(struct guest_threads *threads);

/* The turns of a vCPU around an instant. Each may be NULL. */
struct guest_turns {
	const struct guest_turn *previous, *current, *next;
};

/* It lowers the .until of @view to the next turn. */
struct guest_turns guest_turns_at(const struct guest_threads *threads,
				  const struct ptwho_vcpu *vcpu, struct viewpoint *view);

/* While this number stays the same, so does what name_guest_thread() says of each CR3. */
uint64_t guest_turns_version(const struct guest_turns *turns);

/* Adds the thread to @who, which has a guest's CR3 and the name of its owner, if that is known. */
void name_guest_thread(const struct guest_turns *turns, struct identity *who);

#endif /* ATTRIB_GUEST_THREADS_H */
