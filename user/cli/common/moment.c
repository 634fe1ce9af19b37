// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>

#include "cli/common/moment.h"
#include "util/util.h"

int64_t moment_wall_time(const struct input *input, const struct ptwho_host *host, uint64_t time)
{
	return (int64_t)(time + wall_clock_offset(&input->wall_clock, time, host->realtime_offset));
}

struct date_text format_moment_date(const struct input *input, const struct ptwho_host *host,
				    uint64_t time)
{
	if (!(host->flags & PTWHO_HOST_HAS_CLOCK))
		return (struct date_text){ "" };
	return format_exact_date(moment_wall_time(input, host, time));
}

struct date_text format_moment(const struct input *input, const struct ptwho_host *host,
			       uint64_t time)
{
	/* The start may lie in an earlier boot, where this clock would be negative. */
	int64_t after = (int64_t)(time - input->selection.origin);
	uint64_t distance = after < 0 ? -(uint64_t)after : (uint64_t)after;
	struct date_text out;

	if (!(host->flags & PTWHO_HOST_HAS_CLOCK) ||
	    (!input->dates && !input->selection.resolved)) {
		snprintf(out.text, sizeof(out.text), "%" PRIu64, time);
		return out;
	}
	if (input->dates)
		return format_moment_date(input, host, time);
	/* To --from, a bare minus sign means before the end. */
	snprintf(out.text, sizeof(out.text), "%s%llu.%09llus", after < 0 ? "start-" : "",
		 distance / NSEC_PER_SEC, distance % NSEC_PER_SEC);
	return out;
}

void moment_cell(struct table *table, const char *key, const struct input *input,
		 const struct ptwho_host *host, uint64_t time)
{
	if (table_format(table) == OUTPUT_TABLE)
		table_quantity(table, key, time, format_moment(input, host, time).text);
	else
		table_number(table, key, time);
}

void date_cell(struct table *table, const struct input *input, const struct ptwho_host *host,
	       uint64_t time)
{
	struct date_text date = format_moment_date(input, host, time);
	enum release before = table_since(table, RELEASE_0_2);

	table_text(table, "date", *date.text ? date.text : NULL);
	table_since(table, before);
}
