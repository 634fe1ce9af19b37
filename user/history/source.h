/* SPDX-License-Identifier: MIT */
/*
 * What answers `ptwho history`: a directory or a server. A source only sums by subject and step.
 * Selecting, joining subjects into rows, ranking and printing are the same for both.
 */
#ifndef HISTORY_SOURCE_H
#define HISTORY_SOURCE_H

#include "history/coverage.h"
#include "history/subject.h"

/* Dates are in ns since 1970. */
struct history_range {
	int64_t from, to; /* .to itself is left out */
	int64_t step;	  /* 0 for none */
	int64_t origin;	  /* steps begin at this date plus a multiple of .step */

	/* The rest is set by .plan(). */
	int64_t flags; /* the PTWHO_HOST_* that any of its intervals has */
	/* The dates that have data, for each host. The boots' ids are all zeros. The caller frees
	 * it. */
	struct coverage dates;
};

struct history_reader {
	/* Optional. A source may leave out the subjects that it refuses, but need not. */
	bool (*wants)(struct history_reader *reader, const struct subject *subject);
	/*
	 * A part of a subject's sum that lies within one step. @date is that of the part's latest
	 * interval. There may be many calls for one subject and step, in any order.
	 */
	int (*row)(struct history_reader *reader, const struct subject *subject, int64_t date,
		   const struct measures *measures);
	bool ignores_steps; /* lets a part span several steps, which spares a server much work */
	/* @boot_id is as in struct boot. In any order. */
	int (*stall)(struct history_reader *reader, const struct stall_row *stall,
		     const char *boot_id);
	/*
	 * If it is not 0, only that many of the longest stalls whose .who is wanted are needed. A
	 * source may give more.
	 */
	size_t max_stalls;
	/* Optional: see history_file_places(). There may be repeats. */
	int (*place)(struct history_reader *reader, const char *path);
};

/*
 * Each call returns 0, a negative errno, or what a reader returned if that is not 0. After -EAGAIN,
 * drop all that the source has given, and begin again with .extent(): a file has gone meanwhile.
 */
struct history_source {
	/* The first date with data, and the end of the last. -ENODATA if there is none. */
	int (*extent)(struct history_source *source, int64_t *ret_from, int64_t *ret_to);
	/*
	 * Chooses the coarsest intervals that fit the range and its steps. Where no tier that is
	 * fine enough is still kept, it widens the range, or makes the step a multiple of a coarser
	 * interval. A range without data is no error.
	 */
	int (*plan)(struct history_source *source, struct history_range *range);
	/* Reads the range of the last .plan(). SUBJECT_STALL gives stalls and places, not rows. */
	int (*read)(struct history_source *source, enum subject_kind kind,
		    struct history_reader *reader);
	void (*close)(struct history_source *source);

	/* After an error, what went wrong and its remedy, if the errno does not say enough. */
	char problem[1024];
};

/* @skipped is told, once, of each file that cannot be read. The other files still answer. */
int history_open_directory(const char *directory, void (*skipped)(const char *path, int error),
			   struct history_source **ret);

#endif /* HISTORY_SOURCE_H */
