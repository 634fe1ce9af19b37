/* SPDX-License-Identifier: MIT */
/*
 * Adds to events what only the instruction flow knows: their stacks, and periodic samples.
 *
 * The code comes last in a capture, so once a CPU turns out to have branches, the events wait in a
 * scratch file. Those of any other input pass straight through.
 *
 *	give flow_events_put() to an event stream as its callback, and run the input;
 *	flow_decode() with every branch, if there is a flow_events_observer();
 *	flow_events_finish();
 */
#ifndef EVENT_FLOW_EVENTS_H
#define EVENT_FLOW_EVENTS_H

#include "event/stream.h"
#include "flow/flow.h"

/* With more samples than this, the observer returns -EOVERFLOW. */
#define MAX_SAMPLES (1u << 24)

struct flow_events;

/* NULL if memory ran out. */
struct flow_events *flow_events_new(const struct flow *flow, const struct event_filter *filter,
				    ptwho_event_callback *callback, void *user);
void flow_events_free(struct flow_events *events);

/* The callback to give to the event stream. Its user pointer is a struct flow_events. */
ptwho_event_callback flow_events_put;

/*
 * Returns the observer for flow_decode(), or NULL if no event or sample needs the flow. @period is
 * the time between samples on the input's clock, or 0 for no samples.
 */
struct stay_observer *flow_events_observer(struct flow_events *events, uint64_t period);

/*
 * Delivers the held events and the samples, in time order. Returns 0, a negative errno or the
 * callback's result.
 */
int flow_events_finish(struct flow_events *events, struct event_stream *stream);

#endif /* EVENT_FLOW_EVENTS_H */
