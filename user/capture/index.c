// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "capture/format.h"
#include "capture/index.h"
#include "util/util.h"

#define FIRST_TAIL_BYTES (64u << 10)

/* The search for steps halves a range of the file down to this size, and then reads it. */
#define SCAN_BYTES (256u << 10)

/* Reads up to the first clock record after .until, and fills in .found from what it passes. */
struct probe {
	struct record_sink sink;
	uint64_t until;
	struct wall_clock *clock; /* if set, it is told of the clock records up to .until */
	struct capture_extent found;
};

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct probe *probe = container_of(sink, struct probe, sink);
	struct capture_extent *found = &probe->found;
	struct clock_reading reading;

	if (record->type == PTWHO_RECORD_HOST) {
		record_read(&found->host, sizeof(found->host), record, payload);
		found->host_time = record->time;
	} else if (record->type != PTWHO_RECORD_CPU) {
		found->last = max_u64(found->last, record->time);
	}
	if (record->type != PTWHO_RECORD_CLOCK)
		return 0;

	reading = clock_reading_of(record, payload);
	if (!reading.offset)
		reading.offset = found->last_clock.offset ?: found->host.realtime_offset;
	if (reading.time >= found->last_clock.time)
		found->last_clock = reading;
	if (reading.time > probe->until)
		return SINK_HAS_ENOUGH;
	if (probe->clock)
		wall_clock_note(probe->clock, reading);
	return 0;
}

static int open_range(struct window *window, int fd, uint64_t begin, uint64_t end)
{
	*window = (struct window){ .fd = fd, .offset = begin, .end = end };
	return lseek(fd, (off_t)begin, SEEK_SET) < 0 ? -errno : 0;
}

int capture_read_range(int fd, uint64_t begin, uint64_t end, struct record_sink *sink,
		       struct capture_state *state)
{
	struct window input;
	int err = open_range(&input, fd, begin, end);

	if (!err)
		err = capture_read(&input, sink, state);
	window_done(&input);
	return err;
}

static int run_probe(struct probe *probe, int fd, uint64_t begin, uint64_t end)
{
	struct capture_state state;
	int err;

	probe->sink.put = put;
	err = capture_read_range(fd, begin, end, &probe->sink, &state);
	return err == SINK_HAS_ENOUGH ? 0 : err;
}

int capture_check(int fd, uint64_t begin, uint64_t end)
{
	struct window input;
	int result = open_range(&input, fd, begin, end);

	if (!result)
		result = capture_detect(&input);
	if (!result)
		result = input.size ? -EBADMSG : -ENODATA;
	window_done(&input);
	return result < 0 ? result : 0;
}

static int read_tail(int fd, struct capture_extent *extent)
{
	uint64_t size = extent->end - extent->begin;

	for (uint64_t bytes = FIRST_TAIL_BYTES;; bytes *= 4) {
		struct probe tail = { .until = UINT64_MAX };
		int err = run_probe(&tail, fd, extent->end - min_u64(bytes, size), extent->end);

		if (err)
			return err;
		if (tail.found.last_clock.time || bytes >= size) {
			extent->last_clock = tail.found.last_clock;
			extent->last = max_u64(extent->last, tail.found.last);
			return 0;
		}
	}
}

int capture_extent(int fd, uint64_t begin, uint64_t end, struct capture_extent *ret)
{
	struct probe head = {};
	int err = capture_check(fd, begin, end);

	if (!err)
		err = run_probe(&head, fd, begin, end);
	if (err)
		return err;
	if (!head.found.last_clock.time)
		return -ENODATA;
	*ret = head.found;
	ret->begin = begin;
	ret->end = end;
	ret->first_clock = head.found.last_clock;
	return read_tail(fd, ret);
}

static bool read_chunk_header(int fd, uint64_t offset, struct chunk_header *ret)
{
	uint8_t bytes[sizeof(*ret)];

	return pread(fd, bytes, sizeof(bytes), (off_t)offset) == sizeof(bytes) &&
	       chunk_parse(bytes, sizeof(bytes), ret);
}

/* The offset of the first file header from @offset on, or @size. */
static uint64_t find_file_header(int fd, uint64_t offset, uint64_t size)
{
	const size_t length = sizeof(struct capture_header);
	struct capture_header header;
	struct window input;
	int err = open_range(&input, fd, offset, size);

	while (!err && !window_fill(&input, length) && input.size >= length) {
		const uint8_t *at =
			memmem(input.bytes, input.size, CAPTURE_MAGIC, sizeof(header.magic));

		if (at != input.bytes) {
			window_skip(&input,
				    at ? (size_t)(at - input.bytes) : input.size - length + 1);
		} else if (capture_header_parse(input.bytes, input.size, &header)) {
			size = input.offset;
			break;
		} else {
			window_skip(&input, 1);
		}
	}
	window_done(&input);
	return size;
}

uint64_t capture_end(int fd, uint64_t begin, uint64_t size)
{
	uint64_t offset = begin + sizeof(struct capture_header), last = begin;
	struct chunk_header chunk;

	while (offset < size && read_chunk_header(fd, offset, &chunk)) {
		last = offset;
		offset += sizeof(chunk) + chunk.stored_bytes;
	}
	/* The last chunk may be cut short, so the next file may begin before its stated end. */
	return offset == size ? size : find_file_header(fd, last + 1, size);
}

uint64_t capture_find(int fd, const struct capture_extent *extent, uint64_t time)
{
	uint64_t offset = extent->begin + sizeof(struct capture_header), found = extent->begin;
	struct chunk_header chunk;

	/* A damaged header ends the search. The reader starts before it, and skips the damage. */
	while (offset < extent->end && read_chunk_header(fd, offset, &chunk)) {
		if (chunk.flags & CHUNK_STANDS_ALONE && chunk.sequence)
			found = offset;
		if (chunk.last_time > time)
			break;
		offset += sizeof(chunk) + chunk.stored_bytes;
	}
	return found;
}

/* A place in the file, and the first clock record after it. */
struct landmark {
	uint64_t offset;
	struct clock_reading reading;
};

/*
 * The module reports the offset exactly, and nobody sets a clock back to the very nanosecond. So a
 * long range that has the same offset at both ends is taken to have no step, and is not read.
 */
int capture_find_steps(int fd, const struct capture_extent *extent, struct wall_clock *clock)
{
	/* The ends of the ranges that are left, the nearest last. Each is half the one before. */
	struct landmark ends[64] = { { extent->end, extent->last_clock } };
	struct landmark from = { extent->begin, extent->first_clock };
	size_t count = 1;
	int err = 0;

	wall_clock_note(clock, from.reading);
	while (count && !err) {
		struct landmark to = ends[count - 1];
		uint64_t bytes = to.offset - from.offset;
		struct probe probe = {};

		if (bytes <= SCAN_BYTES) {
			probe = (struct probe){ .until = to.reading.time, .clock = clock };
			err = run_probe(&probe, fd, from.offset, extent->end);
		} else if (from.reading.offset != to.reading.offset) {
			to.offset -= bytes / 2;
			err = run_probe(&probe, fd, to.offset, extent->end);
			if (probe.found.last_clock.time)
				to.reading = probe.found.last_clock;
			ends[count++] = to;
			continue;
		}
		wall_clock_note(clock, to.reading);
		from = to;
		count--;
	}
	return err;
}
