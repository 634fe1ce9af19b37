/* SPDX-License-Identifier: MIT */
/*
 * Finding a time in a capture file. The chunks' headers are its index: each has the size of its
 * chunk, its range of times, and whether a recording that stands alone begins there. So the index
 * covers all that the file holds, even if the file is cut or is still being written.
 */
#ifndef CAPTURE_INDEX_H
#define CAPTURE_INDEX_H

#include <stdint.h>

#include <ptwho/record.h>

struct capture_extent {
	struct ptwho_host host;
	uint64_t first; /* the time of the first clock record */
	uint64_t last;
};

/*
 * Reads only the file's two ends. Returns 0, -EBADMSG if it is no capture, -ENODATA if it has no
 * clock record, or an error of capture_read().
 */
int capture_extent(int fd, struct capture_extent *ret);

/* The offset of the last chunk from which the file can be read to get everything from @time on. */
uint64_t capture_find(int fd, uint64_t time);

#endif /* CAPTURE_INDEX_H */
