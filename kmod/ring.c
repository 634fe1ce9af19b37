// SPDX-License-Identifier: GPL-2.0
#include "ring.h"

#define BYTES_PER_MARK	 1024
#define MIN_MARKS	 256ULL
#define MAX_REGION_BYTES (4ULL << 20) /* the page allocator's largest block */
#define MIN_ROOM	 2048	      /* with less, a restart yields little but its PSB+ */

/* A tick needs a slot for its own mark and must leave one for the stop. */
#define SLOTS_TO_GO_ON 2

u64 ring_mark_count(u64 ring_bytes)
{
	return max(ring_bytes / BYTES_PER_MARK, MIN_MARKS);
}

/*
 * STOP moves by regions, so small ones waste less of the ring. But a single-entry CPU fills at most
 * one in a tick.
 */
u64 ring_region_bytes(u64 ring_bytes, bool single_entry)
{
	return min(ring_bytes / (single_entry ? 8 : 16), MAX_REGION_BYTES);
}

static u64 free_slots(const struct ring *ring)
{
	return ring->mark_count - 1 - (ring->head - ring->tail);
}

/* Where the bytes of the marks from @n on begin. */
static u64 position_of(const struct ring *ring, u64 n)
{
	return n == ring->head ? ring->position : ring_mark(ring, n)->position;
}

/* Whether the marks from @n on take more than that many quarters of either ring. */
static bool fills(const struct ring *ring, u64 n, u32 quarters)
{
	return ring->head - n > ring->mark_count / 4 * quarters ||
	       ring->position - position_of(ring, n) > ring->bytes / 4 * quarters;
}

bool ring_consume(struct ring *ring, u64 tail)
{
	if (ring->overwrite && !ring->held)
		return true;
	if (tail < ring->consumed || tail > ring->head)
		return false;
	ring->consumed = tail;
	return true;
}

void ring_reclaim(struct ring *ring)
{
	u64 low = ring->tail;
	u64 high = ring->held ? ring->consumed : ring->head;

	if (!ring->overwrite) {
		ring->tail = ring->consumed;
		return;
	}

	/* A burst can displace a million idle ticks, too many to walk with interrupts off. */
	while (low < high && fills(ring, low, 3)) {
		u64 middle = low + (high - low) / 2;

		if (fills(ring, middle, 3))
			low = middle + 1;
		else
			high = middle;
	}
	ring->tail = low;
}

void ring_hold(struct ring *ring)
{
	ring->held = true;
	ring->consumed = ring->tail;
}

bool ring_publish(struct ring *ring, struct ptwho_mark *mark)
{
	if (free_slots(ring) < (mark->kind == PTWHO_CLOCK_STOP ? 1 : SLOTS_TO_GO_ON))
		return false;

	mark->position = ring->position;
	mark->offset = ring->offset;
	*ring_mark(ring, ring->head++) = *mark;
	ring->position += mark->size;
	ring->offset += mark->size;
	return true;
}

bool ring_reserve(struct ring *ring)
{
	u64 region = ring->region_bytes;
	u64 position = ring->position;
	/* Never a whole lap, after which the CPU's pointer would look as if it had not moved. */
	u64 limit = round_down(position_of(ring, ring->tail) + ring->bytes - 1, region);

	if (free_slots(ring) < SLOTS_TO_GO_ON)
		return false;

	/* One busy tick must not push all that came before it, and then itself, out of the ring. */
	if (ring->overwrite)
		limit = min(limit, round_down(position + ring->bytes / 2, region));

	if (ring->single_entry) {
		u64 next = round_down(position, region) + region;

		if (next - position < region / 2 && next < limit)
			position = next;
		limit = min(limit, round_down(position, region) + region);
	}

	if (limit < position + MIN_ROOM)
		return false;
	ring->position = position;
	ring->limit = limit;
	return true;
}

bool ring_is_due(const struct ring *ring, u64 stale_time)
{
	if (ring->overwrite || ring->tail == ring->head)
		return false;
	return fills(ring, ring->tail, 1) || ring_mark(ring, ring->tail)->time <= stale_time;
}
