// SPDX-License-Identifier: MIT
#include "cli/common/wall_clock.h"
#include "util/util.h"

static void add_file(struct wall_clock *clock, uint64_t since, int64_t offset)
{
	if (clock->count < WALL_CLOCK_FILES)
		clock->count++;
	clock->files[clock->count - 1] = (struct file_offset){ since, offset };
	clock->is_new_file = false;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct wall_clock *clock = container_of(sink, struct wall_clock, sink);
	struct ptwho_host host;

	if (clock->is_new_file && record->type == PTWHO_RECORD_HOST) {
		record_read(&host, sizeof(host), record, payload);
		add_file(clock, clock->newest + 1, host.realtime_offset);
	}
	clock->newest = max_u64(clock->newest, record->time);
	return record_put(clock->next, record, payload);
}

struct record_sink *wall_clock_begin(struct wall_clock *clock, struct record_sink *next)
{
	clock->sink = (struct record_sink){ put, next->ahead };
	clock->next = next;
	clock->is_new_file = true;
	clock->newest = 0;
	clock->count = 0;
	return &clock->sink;
}

/*
 * The first file may be read from its middle, so its head is taken from here. A later one is read
 * whole, but may be moved onto an earlier boot's clock, so its head is taken as it arrives.
 */
void wall_clock_next_file(struct wall_clock *clock, const struct ptwho_host *head)
{
	if (clock->count)
		clock->is_new_file = true;
	else
		add_file(clock, 0, head->realtime_offset);
}

int64_t wall_clock_offset(const struct wall_clock *clock, uint64_t time, int64_t otherwise)
{
	size_t nth = clock->count;

	if (!nth)
		return otherwise;
	while (nth > 1 && clock->files[nth - 1].since > time)
		nth--;
	return clock->files[nth - 1].offset;
}
