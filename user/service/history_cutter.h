/* SPDX-License-Identifier: MIT */
/*
 * Cuts an analysis at each second of the wall clock, and gives the views between two cuts to the
 * history's writer as one interval. It belongs to the monitor, whose lock protects it.
 */
#ifndef SERVICE_HISTORY_CUTTER_H
#define SERVICE_HISTORY_CUTTER_H

#include "record/splice.h"
#include "service/history_rows.h"
#include "service/history_writer.h"

/* A stretch of the analysis's time with one boot, and in which the wall clock was not set. */
struct era {
	int64_t since;
	struct boot boot;
	int64_t date_offset, shift; /* see struct view_origin */
	int64_t flags;
};

/* The caller sets the first five members, and then calls history_cutter_init(). */
struct history_cutter {
	struct analysis *analysis;
	struct history_writer *writer;
	struct namesakes *namesakes;
	notice_handler *notify;
	/* Has to take a view, and give it to history_cutter_add() as it does all others. */
	int (*take_view)(struct history_cutter *cutter);

	struct record_sink sink; /* between the splice and the analysis, to learn of eras */
	const struct splice *splice;
	/* The present one, and those of the records that the analysis has yet to reach. */
	struct era *eras;
	size_t era_count, era_capacity;
	int64_t newest; /* of the clock records */
	bool has_new_host;

	struct analysis_alarm alarm;
	bool is_on;
	bool is_skipping;   /* the time up to the alarm goes into no interval */
	int64_t start, end; /* of the interval in the making; .end is as far as its views reach */
	struct rowset rows;
};

/* Set .splice, whose records have to go to .sink, before the first record. */
void history_cutter_init(struct history_cutter *cutter);
void history_cutter_done(struct history_cutter *cutter);

/* While it is off, it costs nothing. */
void history_cutter_turn(struct history_cutter *cutter, bool on);

/* Returns 0 or -ENOMEM. */
int history_cutter_add(struct history_cutter *cutter, const struct view *view);

/* After the last view. */
void history_cutter_finish(struct history_cutter *cutter);

#endif /* SERVICE_HISTORY_CUTTER_H */
