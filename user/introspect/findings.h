/* SPDX-License-Identifier: MIT */
/* The records that a reader makes of a guest, before the recorder gives them its VM's id. */
#ifndef INTROSPECT_FINDINGS_H
#define INTROSPECT_FINDINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "introspect/sample.h"

#define GUEST_CGROUP_BYTES 256

struct finding {
	uint64_t time;
	uint32_t type; /* enum ptwho_record_type */
	uint32_t rank; /* which of those of one time was made first */
	union {
		struct ptwho_guest_space space;
		struct ptwho_guest_stay stay;
		struct ptwho_guest_switch change;
		struct {
			uint32_t number;
			char path[GUEST_CGROUP_BYTES];
		} cgroup;
	};
};

/* Zero-initialised, it is empty. Free .list in the end. */
struct findings {
	struct finding *list;
	size_t count, capacity;
};

/* Its payload is zero. NULL if memory ran out. */
struct finding *findings_add(struct findings *findings, uint16_t type, uint64_t time);
void findings_sort(struct findings *findings);

/* Whether @last still held at the exit before @sample, both being of one vCPU. */
static inline bool sample_follows(const struct guest_sample *sample,
				  const struct guest_sample *last)
{
	return sample->previous && last->time && sample->serial == (uint16_t)(last->serial + 1);
}

#endif /* INTROSPECT_FINDINGS_H */
