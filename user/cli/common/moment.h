/* SPDX-License-Identifier: MIT */
/* Moments as people read them. Each text is one word, which --from takes for that same moment. */
#ifndef CLI_COMMON_MOMENT_H
#define CLI_COMMON_MOMENT_H

#include "cli/common/input.h"
#include "cli/common/table.h"
#include "util/date.h"

/* In all of these, @time is on the clock of @host, which is the host that @input has described. */

/* "5.560000000s" after the input's start, or with --dates the date. Ticks are a whole number. */
struct date_text format_moment(const struct input *input, const struct ptwho_host *host,
			       uint64_t time);

/* "2026-03-01T14:05:30.123456789+01:00", or "" if the input has no wall clock. */
struct date_text format_moment_date(const struct input *input, const struct ptwho_host *host,
				    uint64_t time);

/* That date in ns since 1970. */
int64_t moment_wall_time(const struct input *input, const struct ptwho_host *host, uint64_t time);

/* @time itself for scripts, and format_moment() for people. */
void moment_cell(struct table *table, const char *key, const struct input *input,
		 const struct ptwho_host *host, uint64_t time);

/* The cell "date", which is null if the input has no wall clock. */
void date_cell(struct table *table, const struct input *input, const struct ptwho_host *host,
	       uint64_t time);

#endif /* CLI_COMMON_MOMENT_H */
