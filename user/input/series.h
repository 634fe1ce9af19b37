/* SPDX-License-Identifier: MIT */
/*
 * Reads several captures, named one by one or by their directory, as one recording. The files are
 * put in time order, and only the parts that overlap the selected time are read.
 */
#ifndef INPUT_SERIES_H
#define INPUT_SERIES_H

#include "attrib/selection.h"
#include "input/input.h"

enum series_fault {
	SERIES_FILE_FAILED,	 /* .path could not be opened or read, or the sink failed on it */
	SERIES_NOT_A_CAPTURE,	 /* -EBADMSG: .path was named, and is in another format */
	SERIES_NO_CAPTURE,	 /* -ENODATA: no capture was found */
	SERIES_BAD_RANGE,	 /* -EDOM: the selection's .problem says why */
	SERIES_RANGE_OUTSIDE,	 /* -ERANGE: the selected time is outside .first to .last */
	SERIES_RANGE_UNRECORDED, /* -ERANGE: it falls between two files */
};

struct series_failure {
	enum series_fault fault;
	int error;
	const char *path;     /* only lent */
	uint64_t first, last; /* the dates that the files cover, in ns since 1970 */
};

/* What a caller needs for messages and a progress display. Each call is optional. */
struct series_observer {
	/* A file is skipped, because it holds no readable trace or because it was @deleted. */
	void (*skipped)(struct series_observer *observer, const char *path, bool deleted);
	/* Called once before the first read, with the size of all files that will be read. */
	void (*planned)(struct series_observer *observer, uint64_t bytes);
	void (*opened)(struct series_observer *observer, int fd, const struct ptwho_host *head);
	void (*finished)(struct series_observer *observer, const char *path,
			 const struct capture_state *state);
	/* Explains the error that series_read() is about to return, unless memory ran out. */
	void (*failed)(struct series_observer *observer, const struct series_failure *failure);
};

/*
 * Whether a single path needs series_read() rather than input_read(). A directory does. So does a
 * capture file with a time range, since its index lets us seek to the start of the range.
 */
bool series_is_needed(const char *path, const struct selection *selection);

/*
 * Resolves @selection's time range, and sends the records to @sink. Returns 0, also if the sink
 * has had enough, or a negative errno. @observer may be NULL.
 */
int series_read(const char *const *paths, size_t count, struct selection *selection,
		struct series_observer *observer, struct record_sink *sink,
		struct input_state *state);

#endif /* INPUT_SERIES_H */
