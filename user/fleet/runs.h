/* SPDX-License-Identifier: MIT */
/*
 * Asks a server which time it holds. A run is a row of intervals of one tier, each of which
 * continues the one before it on a boundary of that tier. So a month of minutes is one run, and yet
 * it tells where each of its intervals starts.
 */
#ifndef FLEET_RUNS_H
#define FLEET_RUNS_H

#include "fleet/clickhouse.h"
#include "history/file.h"

/* Each start of a service makes one or two in each tier. */
#define MAX_RUNS 100000

/*
 * Gives the runs of the intervals that are dated from @from until @to, by host, boot and time. A
 * run comes as one long interval. @hosts has a text for each host to ask about. Returns as the
 * functions of clickhouse.h do.
 */
int fleet_runs(struct clickhouse *server, const struct row_writer *hosts, enum tier tier,
	       int64_t from, int64_t to, interval_visitor *visit, void *context);

#endif /* FLEET_RUNS_H */
