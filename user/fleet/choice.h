/* SPDX-License-Identifier: MIT */
/*
 * Tells a server which of its intervals answer for a range.
 *
 * A list of all of them would be too long: a month of 1,000 hosts has 720,000. So there is a rule:
 * the hours answer for the whole hours of the range, and the minutes for its ends. Where the plan
 * departs from that, as for an hour that a host has not yet summed, that hour of that boot is taken
 * out of the rule, and its intervals are listed. No time is then read from two tiers, whatever the
 * hosts push meanwhile.
 */
#ifndef FLEET_CHOICE_H
#define FLEET_CHOICE_H

#include "fleet/clickhouse.h"
#include "history/source.h"

/* The rows of the external tables that stand for it. Start from all zeros. */
struct choice {
	struct row_writer rule, exceptions, listed;
};

/*
 * Does what a source's .plan() has to. @hosts has a text for each host to look at. These two return
 * as the functions of clickhouse.h do.
 */
int choice_make(struct choice *choice, struct clickhouse *server, const struct row_writer *hosts,
		struct history_range *range);
/* As clickhouse_select(), for a query with the texts below. @wanted has a UInt64 in each row. */
int choice_select(const struct choice *choice, struct clickhouse *server, const char *sql,
		  const struct row_writer *hosts, const struct row_writer *wanted, row_taker *take,
		  void *context);
void choice_done(struct choice *choice);

/* Expressions: whether a row of the intervals is chosen, and the number of its step. */
extern const char choice_condition[], choice_step[];

#endif /* FLEET_CHOICE_H */
