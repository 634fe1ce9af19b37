/* SPDX-License-Identifier: MIT */
/* The frame that every kind of report shares. */
#ifndef CLI_REPORT_REPORT_H
#define CLI_REPORT_REPORT_H

#include "cli/common/session.h"
#include "stats/totals.h"

/* One value of --by. */
struct report_kind {
	const char *name;
	/* Adds its listeners, calls session_run() and prints. Returns 0 or an exit status. */
	int (*run)(struct session *session, const struct report_kind *kind);
	enum grouping by;	    /* for the kinds that are plain totals */
	uint64_t min_length, limit; /* for stalls */
};

/* Prints the totals, and returns the table for the rows. */
struct table *report_open(const struct session *session, const char *by);
/* The same, and in JSON @summarize adds members to the totals. */
struct table *report_open_with(const struct session *session, const char *by,
			       void (*summarize)(const void *argument), const void *argument);
void report_close(const struct session *session, struct table *table);

/* The cells "time" and "share". Where a trace has no time, the share is of its bytes. */
void report_time_cells(const struct session *session, struct table *table, uint64_t time,
		       uint64_t bytes);

/* Runs a kind that needs only the totals of its grouping. */
int report_totals(struct session *session, const struct report_kind *kind,
		  void (*print)(const struct session *session, const struct report_kind *kind,
				const struct totals *totals));

/* The cell "selected". People get it only where it is not all of the row's time. */
void report_selected_cell(const struct session *session, struct table *table,
			  const struct row *row);

/* One member of a "held_by" array in JSON. */
void report_holder(const struct session *session, struct table *table, const struct identity *who,
		   uint64_t time);
/* After naming holders: warns if the recorder could not tell throttling from steal. */
void report_warn_of_quotas(const struct session *session);

int report_cgroups(struct session *session, const struct report_kind *kind);
int report_stalls(struct session *session, const struct report_kind *kind);
int report_vcpus(struct session *session, const struct report_kind *kind);
/* With BY_PROCESS, by the guest's process too. */
int report_exits(struct session *session, const struct report_kind *kind);

/* The default report: the rows of BY_LEAF as a tree. */
int report_tree(struct session *session, const struct report_kind *kind);

int report_tasks(struct session *session, const struct report_kind *kind);
int report_functions(struct session *session, const struct report_kind *kind);

#endif /* CLI_REPORT_REPORT_H */
