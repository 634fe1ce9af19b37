// SPDX-License-Identifier: MIT
#include "record/wall_clock.h"
#include "util/util.h"

/* A smaller change of the offset is an error of measurement, and no step. */
#define MIN_STEP_NS NSEC_PER_MSEC

struct clock_reading clock_reading_of(const struct ptwho_record *record, const void *payload)
{
	struct ptwho_clock clock;

	record_read(&clock, sizeof(clock), record, payload);
	return (struct clock_reading){ record->time, clock.realtime_offset,
				       clock.kind != PTWHO_CLOCK_START };
}

static bool is_step(uint64_t from, uint64_t to)
{
	return min_u64(from - to, to - from) >= MIN_STEP_NS;
}

void wall_clock_note(struct wall_clock *clock, struct clock_reading reading)
{
	uint64_t time = reading.time + clock->base;
	int64_t offset = (int64_t)(reading.offset - clock->base);

	if (!reading.offset)
		return;
	if (clock->count) {
		struct clock_setting *setting = &clock->settings[clock->count - 1];

		if (time < setting->last)
			return;
		if (!is_step(setting->offset, offset)) {
			setting->last = time;
			return;
		}
		if (reading.continues || time == setting->last)
			setting->last = time - 1;
	}
	if (clock->count < WALL_CLOCK_SETTINGS)
		clock->count++;
	clock->settings[clock->count - 1] = (struct clock_setting){ time, time, offset };
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct wall_clock *clock = container_of(sink, struct wall_clock, sink);

	if (record->type == PTWHO_RECORD_CLOCK)
		wall_clock_note(clock, clock_reading_of(record, payload));
	return record_put(clock->next, record, payload);
}

struct record_sink *wall_clock_begin(struct wall_clock *clock, struct record_sink *next)
{
	clock->sink = (struct record_sink){ put, next->ahead };
	clock->next = next;
	clock->base = 0;
	clock->count = 0;
	return &clock->sink;
}

/* How many settings had begun by @time, which is on the table's clock. The first always has. */
static size_t count_begun(const struct wall_clock *clock, uint64_t time)
{
	size_t count = clock->count;

	while (count > 1 && clock->settings[count - 1].first > time)
		count--;
	return count;
}

void wall_clock_rewind(struct wall_clock *clock, uint64_t time)
{
	struct clock_setting *setting;

	time += clock->base;
	clock->count = count_begun(clock, time);
	if (!clock->count)
		return;
	setting = &clock->settings[clock->count - 1];
	setting->last = min_u64(setting->last, time);
}

int64_t wall_clock_offset(const struct wall_clock *clock, uint64_t time, int64_t otherwise)
{
	size_t count = count_begun(clock, time + clock->base);

	return count ? (int64_t)(clock->settings[count - 1].offset + clock->base) : otherwise;
}

bool wall_clock_showed(const struct wall_clock *clock, uint64_t date, uint64_t earliest,
		       uint64_t *ret)
{
	for (size_t i = 0; i < clock->count; i++) {
		const struct clock_setting *setting = &clock->settings[i];
		__int128_t time = (__int128_t)date - setting->offset;

		if (time >= max_u64(setting->first, earliest) && time <= setting->last) {
			*ret = (uint64_t)time;
			return true;
		}
	}
	return false;
}

uint64_t wall_clock_time(const struct wall_clock *clock, uint64_t date, uint64_t earliest)
{
	uint64_t found, floor = 0;
	__int128_t time = 0;

	if (wall_clock_showed(clock, date, earliest, &found))
		return found;
	for (size_t i = 0; i < clock->count; i++) {
		const struct clock_setting *setting = &clock->settings[i];

		time = (__int128_t)date - setting->offset;
		if (time < floor)
			time = floor;
		if (time <= setting->last && earliest <= setting->last)
			break;
		floor = setting->last + 1;
	}
	return time > UINT64_MAX ? UINT64_MAX : (uint64_t)time;
}
