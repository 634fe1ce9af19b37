/* SPDX-License-Identifier: MIT */
/*
 * Finding a time in a capture file. The chunks' headers are its index: each has the size of its
 * chunk, its range of times, and whether a recording that stands alone begins there. So the index
 * covers all that the file holds, even if the file is cut or is still being written.
 */
#ifndef CAPTURE_INDEX_H
#define CAPTURE_INDEX_H

#include "capture/reader.h"
#include "record/wall_clock.h"

/* One capture: a whole file, or one of several that were joined by cat(1). */
struct capture_extent {
	uint64_t begin, end; /* its bytes in the file */
	struct ptwho_host host;
	uint64_t host_time;			      /* of the host record, which comes first */
	struct clock_reading first_clock, last_clock; /* its first and last clock records */
	uint64_t last;				      /* the latest time of any record */
};

/* Returns 0 if the bytes begin a capture, -ENODATA if there are none, or else -EBADMSG or -errno.
 */
int capture_check(int fd, uint64_t begin, uint64_t end);

/* The offset of the next file header after the one at @begin, or else the file's @size. */
uint64_t capture_end(int fd, uint64_t begin, uint64_t size);

/*
 * Reads only the two ends of the bytes from @begin to @end. Returns 0, -EBADMSG if they are no
 * capture, -ENODATA if they have no clock record, or an error of capture_read().
 */
int capture_extent(int fd, uint64_t begin, uint64_t end, struct capture_extent *ret);

/* The offset of the last chunk from which it can be read to get everything from @time on. */
uint64_t capture_find(int fd, const struct capture_extent *extent, uint64_t time);

/* capture_read() of the bytes from @begin to @end. */
int capture_read_range(int fd, uint64_t begin, uint64_t end, struct record_sink *sink,
		       struct capture_state *state);

/* Notes in @clock when the wall clock was set. Returns 0 or an error of capture_read(). */
int capture_find_steps(int fd, const struct capture_extent *extent, struct wall_clock *clock);

#endif /* CAPTURE_INDEX_H */
