/* SPDX-License-Identifier: MIT */
/* The events of ptwho/event.h, as a listener on an analysis. */
#ifndef EVENT_STREAM_H
#define EVENT_STREAM_H

#include <ptwho/event.h>

#include "attrib/analysis.h"

/* All zeros selects every event, with no additions. The pointers must outlive the stream. */
struct event_filter {
	const struct selection *selection;
	const char *providers; /* names with commas between them */
	unsigned int level;
	unsigned int additions; /* PTWHO_READ_* */
};

/* Only .events depends on the filter. The others count the whole input. */
struct event_counts {
	uint64_t events, dropped, gaps;
	uint64_t stacks, images; /* that were recorded */
};

struct event_stream;

/* Adds itself to @analysis, which then returns the callback's errors. */
int event_stream_new(struct analysis *analysis, const struct event_filter *filter,
		     ptwho_event_callback *callback, void *user, struct event_stream **ret);
/* After analysis_finish(). Returns 0 or the callback's error. */
int event_stream_finish(struct event_stream *stream);
/* Accepts NULL. */
void event_stream_free(struct event_stream *stream);

struct event_counts event_stream_counts(const struct event_stream *stream);

/* Whether a provider of this name is built in, or has come up in the input. */
bool event_stream_knows(const struct event_stream *stream, const char *name, size_t length);

/* Later events go to @callback. */
void event_stream_redirect(struct event_stream *stream, ptwho_event_callback *callback, void *user);

/* Makes a sample event and delivers it if the filter passes it. It always has its stack. */
int event_stream_sample(struct event_stream *stream, uint32_t cpu, uint64_t time,
			const struct identity *who, const struct ptwho_stack_trace *stack);

/* Whether @filter passes the events of the task provider. */
bool event_filter_has_hooks(const struct event_filter *filter);

/* The topics that a live source needs for @filter, beyond those of attribution. */
unsigned int event_filter_topics(const struct event_filter *filter);

#endif /* EVENT_STREAM_H */
