/* SPDX-License-Identifier: MIT */
/* Dates as people type them. */
#ifndef UTIL_DATE_H
#define UTIL_DATE_H

#include <stdbool.h>
#include <stdint.h>

#include "util/text.h"
#include "util/util.h"

/* Signed, as dates and their differences are. */
#define SECOND ((int64_t)NSEC_PER_SEC)

/* In ns since 1970. The two differ only for a local time that occurs twice, as summer time ends. */
struct date_choice {
	int64_t first, last;
};

/*
 * "2026-03-01 14:05", "2026-03-01T14:05:30.5Z", "20260301T140530Z", "1 Mar 2026 2:05 pm", "Mar 1
 * 14:05", "Sun Mar  1 14:05:30 CET 2026", "14:05", "yesterday 14:05", "10 minutes ago", "now",
 * "@1772373900". Local time unless a zone follows. Forms that differ by country are refused, such
 * as 01/03/2026, and the names of zones other than the local one and UTC.
 */
bool parse_date(const char *text, int64_t now, struct date_choice *ret);

/* "2026-03-01 14:05:30", in local time. */
struct short_text format_date(int64_t ns);

struct date_text {
	char text[40];
};

/* "2026-03-01T14:05:30.123456789+01:00". Without the zone, an hour of each year is ambiguous. */
struct date_text format_exact_date(int64_t ns);

#endif /* UTIL_DATE_H */
