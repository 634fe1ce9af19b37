/* SPDX-License-Identifier: MIT */
/* The spans and totals of ptwho/span.h, as listeners on an analysis. */
#ifndef API_SPANS_H
#define API_SPANS_H

#include <ptwho/span.h>

#include "attrib/analysis.h"

#define GROUPINGS (PTWHO_BY_CGROUP + 1)

struct span_request {
	ptwho_span_callback *on_span;	  /* or NULL */
	ptwho_totals_callback *on_totals; /* NULL only if no grouping is wanted */
	void *user;
	unsigned int groupings; /* a bit for each enum ptwho_grouping */
	uint64_t period;	/* of the totals, or 0 for one set at the end */
};

struct span_feed;

/* Adds itself to @analysis, which then returns the callbacks' errors. NULL if memory ran out. */
struct span_feed *span_feed_new(struct analysis *analysis, const struct selection *selection,
				const struct span_request *request);
/* Accepts NULL. */
void span_feed_free(struct span_feed *feed);

/* Returns the sink to use in place of @next, so that totals are sent as each period ends. */
struct record_sink *span_feed_sink(struct span_feed *feed, struct record_sink *next);

/* After analysis_finish(): sends the last totals. Returns 0, -ENOMEM or the callback's error. */
int span_feed_finish(struct span_feed *feed);

#endif /* API_SPANS_H */
