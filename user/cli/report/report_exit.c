// SPDX-License-Identifier: MIT
/* report --by exit, and --by exit,process. */
#include <inttypes.h>

#include "cli/report/report.h"
#include "stats/exit_totals.h"

static void time_cell(const struct study *study, struct table *table, const char *key,
		      const struct exit_row *row, uint64_t time)
{
	if (row->times.count)
		study_time_cell(study, table, key, time);
	else
		table_null(table, key);
}

static void row_cells(const struct study *study, struct table *table, const struct exit_row *row)
{
	identity_cells(table, &row->who);
	table_text(table, "reason",
		   row->reason == REASON_DROPPED ? NULL : vm_exit_name(row->reason).text);
	table_number(table, "count", row->count);
	time_cell(study, table, "time", row, row->times.sum);
	time_cell(study, table, "median", row, histogram_percentile(&row->times, 50));
	time_cell(study, table, "p99", row, histogram_percentile(&row->times, 99));
	time_cell(study, table, "max", row, row->times.most);
}

static void print_exits(const struct study *study, const struct report_kind *kind,
			const struct exit_totals *totals)
{
	struct table *table = report_open(study, kind->name);
	size_t count;
	struct exit_row **rows = cli_need(exit_totals_sorted(totals, &count));

	for (size_t i = 0; i < count; i++) {
		row_cells(study, table, rows[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		row_cells(study, table, &(struct exit_row){ .who = NOBODY });
		table_end_header(table);
	}
	report_close(study, table);
	free(rows);
}

int report_exits(struct study *study, const struct report_kind *kind)
{
	struct exit_totals *totals = cli_need(malloc(sizeof(*totals)));
	int status;

	exit_totals_init(totals, study->analysis, &study->reading.selection,
			 kind->by == BY_PROCESS);
	status = study_run(study);
	if (!status && !(analysis_host(study->analysis)->flags & PTWHO_HOST_EXITS))
		status = cli_error(
			"%s does not say why guests exit; make a capture with 'ptwho record' and its default providers",
			reading_name(&study->reading));
	if (!status)
		print_exits(study, kind, totals);
	if (!status && totals->dropped) {
		cli_warning(
			"%" PRIu64
			" exits came too fast to record, and are counted without a reason; record with a larger --sideband-size",
			totals->dropped);
		study->reading.lossy = true;
	}
	exit_totals_done(totals);
	free(totals);
	return status;
}
