/* SPDX-License-Identifier: MIT */
/* Draws each thread's calls. A slice ends where its thread leaves the CPU, so sums are CPU time. */
#ifndef EXPORT_PERFETTO_CALLS_H
#define EXPORT_PERFETTO_CALLS_H

#include "export/perfetto.h"
#include "flow/replay.h"

struct perfetto_calls {
	struct stay_observer observer; /* for flow_decode() */
	struct perfetto *writer;
	uint64_t shortest; /* on the input's clock; shorter slices are left out */
	struct map threads, names;
	struct call_track *last; /* the one used last, to save a look-up */
};

void perfetto_calls_init(struct perfetto_calls *calls, struct perfetto *writer, uint64_t shortest);
/* Ends the slices that are still open. */
void perfetto_calls_done(struct perfetto_calls *calls);

#endif /* EXPORT_PERFETTO_CALLS_H */
