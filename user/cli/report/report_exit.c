// SPDX-License-Identifier: MIT
/* report --by exit, and --by exit,process. */
#include <inttypes.h>

#include "cli/common/perf_messages.h"
#include "cli/report/report.h"
#include "stats/exit_totals.h"

static void time_cell(const struct session *session, struct table *table, const char *key,
		      const struct exit_row *row, uint64_t time)
{
	if (row->times.count)
		session_time_cell(session, table, key, time);
	else
		table_null(table, key);
}

static void row_cells(const struct session *session, struct table *table,
		      const struct identity *who, const struct exit_row *row)
{
	session_identity_cells(session, table, who);
	table_text(table, "reason",
		   row->reason == REASON_DROPPED ? NULL : vm_exit_name(row->reason).text);
	table_number(table, "count", row->count);
	time_cell(session, table, "time", row, row->times.sum);
	time_cell(session, table, "median", row, histogram_percentile(&row->times, 50));
	time_cell(session, table, "p99", row, histogram_percentile(&row->times, 99));
	time_cell(session, table, "max", row, row->times.most);
}

/* Returns how many exits of those rows have no reason. */
static uint64_t print_exits(const struct session *session, const struct report_kind *kind,
			    const struct exit_totals *totals)
{
	struct table *table = report_open(session, kind->name);
	uint64_t dropped = 0;
	size_t count;
	struct exit_row **rows = cli_need(exit_totals_sorted(totals, &count));

	for (size_t i = 0; i < count; i++) {
		struct identity who = exit_row_identity(rows[i]);

		row_cells(session, table, &who, rows[i]);
		table_end_row(table);
		dropped += rows[i]->reason == REASON_DROPPED ? rows[i]->count : 0;
	}
	if (table_needs_header(table)) {
		row_cells(session, table, &NOBODY, &(struct exit_row){});
		table_end_header(table);
	}
	report_close(session, table);
	free(rows);
	return dropped;
}

int report_exits(struct session *session, const struct report_kind *kind)
{
	struct exit_totals *totals = cli_need(malloc(sizeof(*totals)));
	uint64_t dropped = 0;
	int status;

	exit_totals_init(totals, session->analysis, &session->input.selection,
			 kind->by == BY_PROCESS);
	status = session_run(session);
	if (!status && !(analysis_host(session->analysis)->flags & PTWHO_HOST_EXITS) &&
	    !session->input.state.perf.has_exits)
		status =
			cli_error("%s does not say why guests exit; %s",
				  input_name(&session->input), input_exits_advice(&session->input));
	if (!status)
		dropped = print_exits(session, kind, totals);
	if (dropped) {
		cli_warning(
			"%" PRIu64
			" exits came too fast to record, and are counted without a reason; record with a larger --sideband-size",
			dropped);
		session->input.lossy = true;
	}
	exit_totals_done(totals);
	free(totals);
	return status;
}
