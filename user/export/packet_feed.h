/* SPDX-License-Identifier: MIT */
/*
 * Prepares one CPU's trace for decoders that do not know our gap records, such as perf's. The bytes
 * come out as whole packets. At a gap, the packet that was cut is replaced by an OVF, and the
 * stream goes on at the next PSB.
 */
#ifndef EXPORT_PACKET_FEED_H
#define EXPORT_PACKET_FEED_H

#include "packet/frame.h"
#include "record/sink.h"

/* Zero-initialise it. */
struct packet_feed {
	uint8_t *bytes;
	size_t ready; /* the bytes before this may be written */
	size_t size, room;
	uint64_t offset; /* that the next trace record should have */
	uint64_t gaps;
	struct framing framing;
	bool flowing; /* there were bytes since the last start or gap */
	bool broken;  /* after a gap: bytes are dropped until the next PSB */
};

/* Takes this CPU's trace, gap, clock and CPU records, and ignores others. Returns 0 or -ENOMEM. */
int packet_feed_put(struct packet_feed *feed, const struct ptwho_record *record,
		    const void *payload);

/* Call it at the end of the input. It releases a last packet that was waiting for more bytes. */
void packet_feed_finish(struct packet_feed *feed);

/* Drops the first .ready bytes, once the caller has written them. */
void packet_feed_drop(struct packet_feed *feed);
void packet_feed_done(struct packet_feed *feed);

#endif /* EXPORT_PACKET_FEED_H */
