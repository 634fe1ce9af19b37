/* SPDX-License-Identifier: MIT */
/* Events on standard output, each as soon as it comes. */
#ifndef CLI_REPORT_EVENTS_OUTPUT_H
#define CLI_REPORT_EVENTS_OUTPUT_H

#include <ptwho/event.h>

#include "cli/common/session.h"

struct event_output {
	const struct session *session;
	struct table *csv;
	char *text;
	size_t capacity;
	bool has_heading;
};

void event_output_init(struct event_output *output, const struct session *session);
/* A ptwho_event_callback. Returns -EIO once standard output has failed. */
int event_output_put(void *user, const struct ptwho_event *event);
void event_output_finish(struct event_output *output, bool succeeded);

#endif /* CLI_REPORT_EVENTS_OUTPUT_H */
