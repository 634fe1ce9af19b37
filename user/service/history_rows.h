/* SPDX-License-Identifier: MIT */
/* Turns a view into the rows of a history, whose subjects have names in place of pids and CR3s. */
#ifndef SERVICE_HISTORY_ROWS_H
#define SERVICE_HISTORY_ROWS_H

#include "history/rowset.h"
#include "service/namesakes.h"
#include "stats/view.h"

struct view_origin {
	const char *host;
	int64_t date_offset; /* added to a view's time, it gives the date */
	int64_t shift;	     /* taken from a view's time, it gives the boot's own */
};

/* The CPU time of @view, without that of CPUs that were offline or had no recorder. */
uint64_t view_recorded_time(const struct view *view);

/* Call it once @namesakes has numbered the view's VMs. Returns 0 or -ENOMEM. */
int history_rows_add(struct rowset *rows, const struct view *view, const struct view_origin *origin,
		     struct namesakes *namesakes);

#endif /* SERVICE_HISTORY_ROWS_H */
