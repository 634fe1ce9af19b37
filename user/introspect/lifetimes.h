/* SPDX-License-Identifier: MIT */
/*
 * Turns glimpses of a guest's address spaces into names that hold only while they are certain:
 *
 * - A space has its root from when the counter reaches its id until it is last seen.
 * - After that it is still the only possible owner, while all newer spaces have other roots.
 * - A root cannot be freed while it is loaded, so a sample names a vCPU's whole stay on it. Only
 * the trace tells how long that was, so a PTWHO_RECORD_GUEST_STAY leaves this to the reader.
 *
 * Each rule rests on what was seen and never on what was not, so a lost sample makes no name wrong.
 */
#ifndef INTROSPECT_LIFETIMES_H
#define INTROSPECT_LIFETIMES_H

#include "introspect/births.h"
#include "introspect/findings.h"
#include "util/map.h"

struct lifetimes {
	bool pti;
	struct births births;
	struct map spaces;  /* by id */
	struct map newest;  /* a pid to the id of its latest space */
	uint64_t published; /* the time up to which all records have been made */
	struct guest_sample last[MAX_SAMPLED_VCPUS];

	struct findings
		findings; /* what lifetimes_publish() made. The caller sorts and empties it */
};

void lifetimes_init(struct lifetimes *lifetimes, bool pti);
void lifetimes_done(struct lifetimes *lifetimes);

/* Each vCPU's samples come in order. */
void lifetimes_sample(struct lifetimes *lifetimes, const struct guest_sample *sample);
/* The space was alive at .time or later, and the counter then at .last_mm_id or higher. */
void lifetimes_see(struct lifetimes *lifetimes, const struct guest_sample *sighting);
bool lifetimes_know(const struct lifetimes *lifetimes, const struct ptwho_space *space);

/* Makes the records up to @until, which are final. Returns 0 or -ENOMEM. */
int lifetimes_publish(struct lifetimes *lifetimes, uint64_t until);

#endif /* INTROSPECT_LIFETIMES_H */
