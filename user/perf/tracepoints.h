/* SPDX-License-Identifier: MIT */
/* Reads the samples of the kvm and sched tracepoints, from which exits, steal and stalls come. */
#ifndef PERF_TRACEPOINTS_H
#define PERF_TRACEPOINTS_H

#include "perf/recording.h"

/* Takes perf's "tracing data", which says how each tracepoint's samples are laid out. */
void tracepoints_take_formats(struct recording *recording, const uint8_t *bytes, size_t size);

/* Makes a note of the body of a PERF_RECORD_SAMPLE. Returns false if it is of no use to us. */
bool tracepoints_read(const struct recording *recording, const uint8_t *body, size_t size,
		      struct note *note);

/*
 * Sets PTWHO_HOST_EXITS if the tracepoints tell all that steal and stalls need. The notes must be
 * sorted. Returns 0 or -ENOMEM.
 */
int tracepoints_finish(struct recording *recording);

#endif /* PERF_TRACEPOINTS_H */
