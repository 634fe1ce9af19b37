/* SPDX-License-Identifier: MIT */
/* Each CPU's last clock record, from which a gap can be written if later records are dropped. */
#ifndef RECORD_PROGRESS_H
#define RECORD_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "record/sink.h"

struct progress_cpu {
	struct ptwho_cpu setup;
	struct ptwho_clock clock;
	uint64_t time; /* of .clock; 0 while it is not traced */
};

/* Start from all zeros. */
struct progress {
	struct ptwho_host host;
	uint64_t traced; /* ns between clock records, over all CPUs */
	struct progress_cpu *cpus;
	size_t count, capacity;
};

/* These return 0 or -ENOMEM. */
int progress_note(struct progress *progress, const struct ptwho_record *record,
		  const void *payload);
int progress_copy(struct progress *to, const struct progress *from);

/* How many CPUs have been traced at some time. */
uint64_t progress_traced_cpus(const struct progress *progress);

/*
 * Sends a part that holds only a PTWHO_GAP_SLOW_WRITER on each CPU, from its last clock record
 * until just before the host record @next.
 */
int progress_bridge(const struct progress *progress, const struct ptwho_record *next,
		    const void *payload, struct record_sink *sink);

/* Moves each traced CPU's last clock record up to @until, as progress_bridge() does. */
void progress_skip(struct progress *progress, uint64_t until);

/* Frees its memory and leaves it all zeros, ready for use. */
void progress_done(struct progress *progress);

#endif /* RECORD_PROGRESS_H */
