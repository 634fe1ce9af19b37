/* SPDX-License-Identifier: MIT */
/*
 * Estimates from the samples which thread each vCPU runs, since the idle loop and kernel threads
 * keep the last process's root. Exits are no fair sample: a run that ends in the idle loop's HLT
 * may have been all a process's. So a kernel thread gets only the runs throughout which it was not
 * switched out, and an idle loop that polls also those that an interrupt ended in it.
 */
#ifndef INTROSPECT_TURNS_H
#define INTROSPECT_TURNS_H

#include "introspect/findings.h"
#include "util/map.h"

struct vcpu_turns {
	struct guest_sample last;
	struct ptwho_guest_switch turn; /* the latest, without its cgroup's number */
	uint64_t cgroup;		/* its address */
	uint64_t polls_until;		/* its idle loop was seen to run for long without halting */
	uint64_t halts_until;		/* it was seen to halt, so it does not poll */
};

struct turns {
	/* Fills in the path of the struct cgroup at an address of the guest. */
	bool (*find_path)(struct turns *turns, uint64_t cgroup, char path[GUEST_CGROUP_BYTES]);
	struct vcpu_turns vcpus[MAX_SAMPLED_VCPUS];
	struct pending_turn *pending;
	size_t pending_count, pending_capacity;
	uint64_t spent_until; /* by the rate limit, the turns so far have taken until then */
	struct map numbers;   /* a cgroup's path to its number */
	struct map paths;     /* a cgroup's address to that, for one publication */
};

void turns_init(struct turns *turns, bool (*find_path)(struct turns *turns, uint64_t cgroup,
						       char path[GUEST_CGROUP_BYTES]));
void turns_done(struct turns *turns);

/* These return 0 or -ENOMEM. Each vCPU's samples come in order. */
int turns_sample(struct turns *turns, const struct guest_sample *sample);
/* Adds the records up to @until. A switch has its sample's .vcpu in place of an APIC id. */
int turns_publish(struct turns *turns, uint64_t until, struct findings *to);

#endif /* INTROSPECT_TURNS_H */
