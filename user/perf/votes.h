/* SPDX-License-Identifier: MIT */
/* The evidence that survey.c collects, and the choice of each VMCS's thread from it. */
#ifndef PERF_VOTES_H
#define PERF_VOTES_H

#include "perf/recording.h"

/* A pairing that gets votes: an address space's id with a CR3, or a tid with a VMCS. */
struct ballot {
	uint64_t voter, address;
};

/* The voter of a ballot that only notes when, and from which CR3, a VMCS was first entered. */
#define FIRST_ENTRY 0

struct votes {
	uint64_t weight;
	uint64_t first, last;
	struct perf_ids ids;

	/* The rest is for a VMCS only. */
	uint64_t space_id;   /* of the thread */
	uint64_t vmm_cr3;    /* the host's CR3 from which its guest was entered, or 0 */
	bool predates_trace; /* the thread does, and so does its address space */
	bool beaten;
};

/*
 * Adds a NOTE_VCPU for each winner in @vmcs_votes. The CR3s must be in recording->spaces by now.
 * Returns 0 or a negative errno.
 */
int perf_elect_vcpus(struct recording *recording, struct map *vmcs_votes);

#endif /* PERF_VOTES_H */
