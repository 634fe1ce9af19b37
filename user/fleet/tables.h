/* SPDX-License-Identifier: MIT */
/* The tables on a server, which docs/fleet.md describes. Their names and columns never change. */
#ifndef FLEET_TABLES_H
#define FLEET_TABLES_H

#include <stdio.h>

#include "fleet/clickhouse.h"
#include "history/interval.h"

/* All reading and writing goes through this one. On a cluster it is a Distributed table. */
#define INTERVALS "ptwho.intervals"

/* The columns before the Nested ones, in the order of put_interval(). */
#define INTERVAL_COLUMNS "tier, host, boot_id, monotonic_start, monotonic_end, date, flags, utc"

/* The values of the column "tier" are those of enum tier. */
_Static_assert(TIER_MINUTES == 1 && TIER_HOURS == 2, "servers store these numbers");

/* The start of the year 2106. The column "utc" holds no later one. */
#define MAX_SERVER_DATE 4291747200000000000ll

/* Makes the tables that are missing. Returns as the functions of clickhouse.h do. */
int fleet_create_tables(struct clickhouse *server);

/* As a value of the column "utc": in whole seconds, and no further than that reaches. */
void put_utc(struct row_writer *to, int64_t date);
void put_interval(struct row_writer *to, enum tier tier, const struct interval *interval);

/* Runs @print, and returns its text for the caller to free. NULL if memory ran out. */
char *sql_of(void (*print)(FILE *sql, const void *context), const void *context);

#endif /* FLEET_TABLES_H */
