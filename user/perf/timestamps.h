/* SPDX-License-Identifier: MIT */
/* Reads one AUX stream's trace ahead of the analysis. */
#ifndef PERF_TIMESTAMPS_H
#define PERF_TIMESTAMPS_H

#include "clock/step.h"
#include "perf/recording.h"

/* Each call may be NULL, and returns 0 or a negative errno. Times are whole TSCs. */
struct aux_stream_visitor {
	int (*step)(struct aux_stream_visitor *visitor, const struct step *step);
	/* The driver had tracing off between these times. */
	int (*pause)(struct aux_stream_visitor *visitor, uint64_t from, uint64_t to);
};

/*
 * Sets the AUX stream's .start and .end, which stay 0 without a host TSC, and each piece's
 * .reached.
 */
int perf_date_aux_stream(const struct recording *recording, struct aux_stream *aux,
			 struct aux_stream_visitor *visitor);

#endif /* PERF_TIMESTAMPS_H */
