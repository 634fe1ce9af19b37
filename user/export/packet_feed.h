/* SPDX-License-Identifier: MIT */
/*
 * One CPU's trace for decoders that know nothing of our gap records. Its bytes come out in whole
 * packets. At a gap, the packet that was cut gives way to an OVF, and the next PSB follows that.
 */
#ifndef EXPORT_PACKET_FEED_H
#define EXPORT_PACKET_FEED_H

#include "packet/frame.h"
#include "record/sink.h"

/* Start from all zeros. */
struct packet_feed {
	uint8_t *bytes;
	size_t ready; /* the bytes before this may be written */
	size_t size, room;
	uint64_t offset; /* that the next trace record should have */
	uint64_t gaps;
	struct framing framing;
	bool flowing; /* there were bytes since the last start or gap */
	bool broken;  /* the next PSB is awaited */
};

/* Takes the CPU's own records, and steps over any other. Returns 0 or -ENOMEM. */
int packet_feed_put(struct packet_feed *feed, const struct ptwho_record *record,
		    const void *payload);

/* No more bytes come, so a packet that ends with the last one is whole. */
void packet_feed_finish(struct packet_feed *feed);

/* The ready bytes have been written. */
void packet_feed_drop(struct packet_feed *feed);
void packet_feed_done(struct packet_feed *feed);

#endif /* EXPORT_PACKET_FEED_H */
