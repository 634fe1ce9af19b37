// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "export/packet_feed.h"
#include "util/array.h"

static const uint8_t overflow[] = { OPCODE_EXTENDED, EXTENDED_OVF };

static void frame_packets(struct packet_feed *feed, bool last)
{
	while (feed->ready < feed->size && !feed->broken) {
		struct frame frame = frame_next(&feed->framing, feed->bytes + feed->ready,
						feed->size - feed->ready, last);

		if (frame.kind == FRAME_SHORT)
			break;
		/* Undecodable bytes are passed on, for the other decoder to report. */
		feed->ready += frame.kind <= FRAME_JUNK ? frame.size : 1;
	}
}

static void take_gap(struct packet_feed *feed)
{
	frame_packets(feed, true);
	feed->size = feed->ready;
	feed->framing.item_bytes = 0;
	feed->broken |= feed->flowing;
	feed->gaps += feed->flowing;
	feed->flowing = false;
}

static void resume_at_psb(struct packet_feed *feed)
{
	uint8_t *rest = feed->bytes + feed->ready;
	size_t skip, size = feed->size - feed->ready;
	bool found = frame_find_psb(rest, size, false, &skip);
	size_t lead = found ? sizeof(overflow) : 0;

	memmove(rest + lead, rest + skip, size - skip);
	memcpy(rest, overflow, lead);
	feed->size = feed->size + lead - skip;
	feed->broken = !found;
}

static int take_trace(struct packet_feed *feed, const struct ptwho_record *record,
		      const void *payload)
{
	if (record->offset != feed->offset)
		take_gap(feed);
	if (array_reserve(&feed->bytes, &feed->room, feed->size + record->size + sizeof(overflow)))
		return -ENOMEM;
	record_read(feed->bytes + feed->size, record->size, record, payload);
	feed->size += record->size;
	feed->offset = record->offset + record->size;
	if (feed->broken)
		resume_at_psb(feed);
	feed->flowing = !feed->broken;
	frame_packets(feed, false);
	return 0;
}

int packet_feed_put(struct packet_feed *feed, const struct ptwho_record *record,
		    const void *payload)
{
	struct ptwho_clock clock;
	struct ptwho_cpu cpu;

	switch (record->type) {
	case PTWHO_RECORD_TRACE:
		return take_trace(feed, record, payload);
	case PTWHO_RECORD_GAP:
		take_gap(feed);
		return 0;
	case PTWHO_RECORD_CLOCK:
		record_read(&clock, sizeof(clock), record, payload);
		frame_packets(feed, true);
		/* A new stream restarts its offsets, which must not count as a gap. */
		if (clock.kind == PTWHO_CLOCK_START && feed->ready == feed->size)
			feed->flowing = false;
		return 0;
	case PTWHO_RECORD_CPU:
		record_read(&cpu, sizeof(cpu), record, payload);
		feed->framing.errata = frame_errata(cpu.signature);
		return 0;
	default:
		return 0;
	}
}

void packet_feed_finish(struct packet_feed *feed)
{
	frame_packets(feed, true);
}

void packet_feed_drop(struct packet_feed *feed)
{
	if (feed->ready)
		memmove(feed->bytes, feed->bytes + feed->ready, feed->size - feed->ready);
	feed->size -= feed->ready;
	feed->ready = 0;
}

void packet_feed_done(struct packet_feed *feed)
{
	free(feed->bytes);
}
