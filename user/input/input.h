/* SPDX-License-Identifier: MIT */
/* Reads records from a file or a pipe in any supported format, which is detected by content. */
#ifndef INPUT_INPUT_H
#define INPUT_INPUT_H

#include "capture/reader.h"
#include "input/raw.h"
#include "perf/reader.h"

enum input_format {
	INPUT_RAW,
	INPUT_CAPTURE,
	INPUT_PERF,
	INPUT_FOREIGN,
};

struct input_state {
	enum input_format format;
	const char *foreign; /* what a foreign file is, such as "a gzip file" */
	bool compressed;     /* the foreign file is compressed, so unpacking it may help */
	uint64_t bytes;
	uint64_t repeated_bytes; /* of trace, dropped because that time was already read */
	bool out_of_order;	 /* some of that may not have been: see struct splice */
	uint64_t skipped_files;	 /* by series_read(), as unreadable, compressed or deleted */
	struct capture_state capture;
	struct perf_state perf;
};

struct foreign_format {
	const char *magic;
	const char *name;
	bool compressed;
};

/* The well-known format of a file that begins with @bytes, or NULL. */
const struct foreign_format *foreign_format_of(const uint8_t *bytes, size_t size);

/*
 * Reads @fd to its end. Returns 0, the sink's error, the error of a read, or
 *   -ENODATA          the input is empty, or a capture without one sound chunk
 *   -EBADMSG          it is in no format that we read
 *   -EXDEV            it joins captures of different hosts
 *   -ENOTSUP          it is a perf.data that we cannot use; .perf.refusal says why
 *   -EPROTONOSUPPORT  it is a capture of a newer version
 */
int input_read(int fd, const struct raw_options *raw, struct record_sink *sink,
	       struct input_state *state);

#endif /* INPUT_INPUT_H */
