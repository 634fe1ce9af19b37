/* SPDX-License-Identifier: MIT */
/* Reads one lane's trace ahead of the analysis. */
#ifndef PERF_DATER_H
#define PERF_DATER_H

#include "clock/step.h"
#include "perf/recording.h"

/* Each call may be NULL, and returns 0 or a negative errno. Times are whole TSCs. */
struct lane_visitor {
	int (*step)(struct lane_visitor *visitor, const struct step *step);
	/* The driver had tracing off between these times. */
	int (*pause)(struct lane_visitor *visitor, uint64_t from, uint64_t to);
};

/* Sets the lane's .start and .end, which stay 0 without a host TSC, and each piece's .reached. */
int perf_date_lane(const struct recording *recording, struct lane *lane,
		   struct lane_visitor *visitor);

#endif /* PERF_DATER_H */
