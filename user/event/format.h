/* SPDX-License-Identifier: MIT */
/* Parts of ptwho_event_format(), for output that has columns of its own. */
#ifndef EVENT_FORMAT_H
#define EVENT_FORMAT_H

#include <ptwho/event.h>

/* Each of these writes and returns as snprintf() does. */

size_t event_format_after_time(const struct ptwho_event *event, char *buffer, size_t size);
/* What follows the event's name: its fields or its payload, and its additions. */
size_t event_format_details(const struct ptwho_event *event, char *buffer, size_t size);
size_t format_hex_bytes(const void *bytes, size_t count, char *buffer, size_t size);

/* These return NULL for a value that has no name. */
const char *level_name(unsigned int level);
const char *opcode_name(unsigned int opcode);
const char *place_name(unsigned int place);

#endif /* EVENT_FORMAT_H */
