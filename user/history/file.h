/* SPDX-License-Identifier: MIT */
/*
 * One SQLite file of a history: the intervals of one tier and one period. docs/history-format.md
 * has the schema. Any number of processes may read a file while one writes it.
 *
 * The functions return 0 or a negative errno, or what a visitor returned if that is not 0.
 */
#ifndef HISTORY_FILE_H
#define HISTORY_FILE_H

#include <errno.h>

#include "history/interval.h"
#include "history/rowset.h"

#define HISTORY_CORRUPT (-EBADMSG)
#define HISTORY_NEWER	(-EPROTONOSUPPORT) /* a later release wrote it */
#define HISTORY_TAKEN	(-EALREADY)	   /* another store is open on its directory */

/* As strerror(), for a negative @error that may be one of those. */
const char *history_strerror(int error);

struct history_file;

/* With @for_writing, a missing file is made, with mode 0640. */
int history_file_open(const char *path, bool for_writing, struct history_file **ret);
/* Accepts NULL. A file that was written stands alone afterwards, unless someone is reading it. */
void history_file_close(struct history_file *file);

typedef int interval_visitor(void *context, const struct interval *interval);
typedef int row_visitor(void *context, const struct subject *subject,
			const struct measures *measures);
typedef int stall_visitor(void *context, const struct stall_row *stall);
typedef int place_visitor(void *context, const char *path);

/* In the order of their ids. */
int history_file_intervals(struct history_file *file, interval_visitor *visit, void *context);

/*
 * Gives the subjects of @kind, with their sums over the intervals that have @ids. With more than
 * one id, a subject may come more than once. Its texts last until the file is closed or added to.
 */
int history_file_rows(struct history_file *file, const int64_t *ids, size_t count,
		      enum subject_kind kind, row_visitor *visit, void *context);
int history_file_stalls(struct history_file *file, int64_t id, stall_visitor *visit, void *context);

/* The files and directories in which the captures and snapshots of its time were kept. */
int history_file_places(struct history_file *file, place_visitor *visit, void *context);

/* Stores all of it or nothing, and sets @interval->id. After an error, close the file. */
int history_file_add(struct history_file *file, struct interval *interval,
		     const struct rowset *rows);
int history_file_add_place(struct history_file *file, const char *path);

#endif /* HISTORY_FILE_H */
