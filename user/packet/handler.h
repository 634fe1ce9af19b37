/* SPDX-License-Identifier: MIT */
/* What the decoder and the stock handlers share. */
#ifndef PACKET_HANDLER_H
#define PACKET_HANDLER_H

#include <ptwho/packet.h>

/* The smallest valid .size of a handler: the fields before the first packet callback. */
#define HANDLER_MIN_SIZE offsetof(struct ptwho_packet_handler, pad)

/* The callback for @kind, or NULL if there is none or the table ends before it. */
ptwho_packet_fn *handler_callback(const struct ptwho_packet_handler *handler, unsigned int kind);

/* If every packet callback of @handler is the stock counter's, returns that counter; else NULL. */
struct ptwho_packet_counter *handler_counter(const struct ptwho_packet_handler *handler);

#endif /* PACKET_HANDLER_H */
