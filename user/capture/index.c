// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "capture/format.h"
#include "capture/index.h"
#include "capture/reader.h"
#include "util/util.h"

#define FIRST_TAIL_BYTES (64u << 10)

struct probe {
	struct record_sink sink;
	struct capture_extent *extent;
};

static int put_until_clock(struct record_sink *sink, const struct ptwho_record *record,
			   const void *payload)
{
	struct capture_extent *extent = container_of(sink, struct probe, sink)->extent;

	if (record->type == PTWHO_RECORD_HOST)
		record_read(&extent->host, sizeof(extent->host), record, payload);
	if (record->type != PTWHO_RECORD_CLOCK)
		return 0;
	extent->first = record->time;
	return SINK_HAS_ENOUGH;
}

static int read_head(int fd, struct capture_extent *extent)
{
	struct probe probe = { { put_until_clock }, extent };
	struct window input = { .fd = fd };
	struct capture_state state;
	int result = lseek(fd, 0, SEEK_SET) ? -errno : capture_detect(&input);

	if (result > 0)
		result = capture_read(&input, &probe.sink, &state) ?: -ENODATA;
	else if (!result)
		result = input.size ? -EBADMSG : -ENODATA;
	window_done(&input);
	return result == SINK_HAS_ENOUGH ? 0 : result;
}

/* The latest time in the headers within the file's last @bytes, or 0. */
static int read_tail(int fd, uint64_t bytes, uint64_t *ret)
{
	struct window tail = { .fd = fd };
	struct chunk_header chunk;
	int err = lseek(fd, -(off_t)bytes, SEEK_END) < 0 ? -errno : window_fill(&tail, bytes);

	*ret = 0;
	for (size_t at = 0; !err && (at = chunk_find(tail.bytes, tail.size, at)) < tail.size;
	     at++) {
		memcpy(&chunk, tail.bytes + at, sizeof(chunk));
		*ret = max_u64(*ret, chunk.last_time);
	}
	window_done(&tail);
	return err;
}

int capture_extent(int fd, struct capture_extent *ret)
{
	off_t size = lseek(fd, 0, SEEK_END);
	int err;

	*ret = (struct capture_extent){};
	err = size < 0 ? -errno : read_head(fd, ret);
	for (uint64_t bytes = FIRST_TAIL_BYTES; !err && !ret->last; bytes *= 16) {
		err = read_tail(fd, min_u64(bytes, size), &ret->last);
		if (bytes >= min_u64(size, 2 * CHUNK_MAX_BYTES))
			break;
	}
	ret->last = max_u64(ret->last, ret->first);
	return err;
}

uint64_t capture_find(int fd, uint64_t time)
{
	uint64_t offset = sizeof(struct capture_header), found = 0;
	struct chunk_header chunk;
	uint8_t bytes[sizeof(chunk)];

	/* A damaged header ends the search. The reader starts before it, and skips the damage. */
	while (pread(fd, bytes, sizeof(bytes), (off_t)offset) == sizeof(bytes) &&
	       chunk_parse(bytes, sizeof(bytes), &chunk)) {
		if (chunk.flags & CHUNK_STANDS_ALONE && chunk.sequence)
			found = offset;
		if (chunk.last_time > time)
			break;
		offset += sizeof(chunk) + chunk.stored_bytes;
	}
	return found;
}
