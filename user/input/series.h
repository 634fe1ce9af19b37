/* SPDX-License-Identifier: MIT */
/*
 * Reads several captures, named one by one or by their directory, or joined in one file, as one
 * recording. They are put in time order, and only the parts that overlap the selected time are
 * read.
 */
#ifndef INPUT_SERIES_H
#define INPUT_SERIES_H

#include "attrib/selection.h"
#include "input/input.h"

enum series_fault {
	SERIES_FILE_FAILED,	 /* .path could not be opened or read, or the sink failed on it */
	SERIES_NOT_A_CAPTURE,	 /* -EBADMSG: .path was named, and is in another format */
	SERIES_NOT_OF_PERF,	 /* -EBADMSG: .path was named after a perf.data, and is none */
	SERIES_NO_CAPTURE,	 /* -ENODATA: no capture was found */
	SERIES_BAD_RANGE,	 /* -EDOM: the selection's .problem says why */
	SERIES_RANGE_OUTSIDE,	 /* -ERANGE: the selected time is outside .first to .last */
	SERIES_RANGE_UNRECORDED, /* -ERANGE: it falls between two files */
};

enum series_skip {
	SERIES_SKIP_UNREADABLE, /* the file, or one of the captures joined in it, holds no trace */
	SERIES_SKIP_DELETED,
	SERIES_SKIP_COMPRESSED,
	SERIES_SKIP_UNBEGUN, /* it is empty, as its recorder left it, so nothing is lost */
};

struct series_failure {
	enum series_fault fault;
	int error;
	const char *path;     /* only lent */
	uint64_t first, last; /* the dates that the files cover, in ns since 1970 */
};

/* What a caller needs for messages and a progress display. Each call is optional. */
struct series_observer {
	void (*skipped)(struct series_observer *observer, const char *path, enum series_skip why);
	/* Called once before the first read, with the size of all files that will be read. */
	void (*planned)(struct series_observer *observer, uint64_t bytes);
	/* The next capture is in these bytes of @fd. */
	void (*opened)(struct series_observer *observer, int fd, uint64_t begin, uint64_t end);
	void (*finished)(struct series_observer *observer, const char *path,
			 const struct capture_state *state);
	/* Explains the error that series_read() is about to return, unless memory ran out. */
	void (*failed)(struct series_observer *observer, const struct series_failure *failure);
};

/* As a path, this very pointer stands for standard input, if that is a file. */
extern const char series_stdin[];

/*
 * Whether a single path needs series_read() rather than input_read(). A directory does. So does a
 * file of joined captures, which may be in any order, and a capture file with a time range, since
 * its index lets us seek to the start of the range.
 */
bool series_is_needed(const char *path, const struct selection *selection);

/*
 * Resolves @selection's time range, and sends the records to @sink. Returns 0, also if the sink
 * has had enough, or a negative errno. @clock, which must be empty, gets the wall clock's offsets
 * before the first record. It and @observer may be NULL.
 */
int series_read(const char *const *paths, size_t count, struct selection *selection,
		struct wall_clock *clock, struct series_observer *observer,
		struct record_sink *sink, struct input_state *state);

#endif /* INPUT_SERIES_H */
