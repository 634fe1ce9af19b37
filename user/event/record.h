/* SPDX-License-Identifier: MIT */
/* From records to events. */
#ifndef EVENT_RECORD_H
#define EVENT_RECORD_H

#include <ptwho/event.h>

/* The event borrows @payload and @schema, which may be NULL. */
void event_init(struct ptwho_event *event, const struct ptwho_record *record, const void *payload,
		const struct ptwho_schema *schema, int64_t realtime_offset);

#endif /* EVENT_RECORD_H */
