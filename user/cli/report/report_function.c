// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "cli/common/flow_study.h"
#include "cli/common/json.h"
#include "cli/report/report.h"
#include "flow/profile.h"

/* People get the functions that matter; scripts get them all. */
#define MOST_TABLE_ROWS 100

static void summarize(const void *argument)
{
	const struct flow_totals *totals = argument;

	json_number("instructions", totals->instructions);
	json_number("mismatches", totals->mismatches);
	json_number("no_image", totals->time_by_kind[FUNCTION_NO_IMAGE]);
	json_number("decoded_bytes", totals->decoded_bytes);
}

static void row_cells(const struct study *study, struct table *table, const struct profile_row *row)
{
	const struct function *function = row->function;
	const struct identity *who = &row->who;
	char *name = cli_need(function_name(function));
	bool for_people = table_format(table) == OUTPUT_TABLE;

	if (for_people) {
		table_text(table, "vm",
			   who->where != WHERE_GUEST ? NULL :
			   *who->vm		     ? who->vm :
						       "?");
		table_id(table, "pid", who->pid);
		if (*who->comm || who->cr3 == NO_ADDRESS)
			table_text(table, "comm", *who->comm ? who->comm : NULL);
		else
			table_hex(table, "comm", who->cr3);
	} else {
		identity_cells(table, who);
	}
	study_time_cell(study, table, "self", row->counts.self);
	table_share(table, "share", row->counts.self, study->losses.total);
	study_time_cell(study, table, "total", row->total);
	table_number(table, "calls", row->counts.calls);
	if (!for_people)
		table_number(table, "tail_calls", row->counts.tail_calls);
	table_number(table, "instructions", row->counts.instructions);
	table_text(table, "file",
		   for_people && function->file ? basename(function->file) : function->file);
	table_text(table, "function", name);
	if (!for_people && function->address)
		table_hex(table, "address", function->address);
	else if (!for_people)
		table_null(table, "address");
	free(name);
}

static void print(const struct flow_study *flow, const char *by)
{
	const struct study *study = flow->study;
	struct profile profile;
	struct table *table;
	size_t count;

	if (profile_sum(&profile, flow->flow))
		cli_need(NULL);
	count = profile.sorted.count;
	if (study->format == OUTPUT_TABLE && count > MOST_TABLE_ROWS)
		count = MOST_TABLE_ROWS;

	table = report_open_with(study, by, summarize, flow_totals(flow->flow));
	for (size_t i = 0; i < count; i++) {
		row_cells(study, table, profile.sorted.at[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		row_cells(study, table, &(struct profile_row){ NOBODY, &function_lost });
		table_end_header(table);
	}
	report_close(study, table);
	if (count < profile.sorted.count)
		printf("\n%zu more; --csv and --json list them all\n",
		       profile.sorted.count - count);
	profile_done(&profile);
}

int report_functions(struct study *study, const struct report_kind *kind)
{
	struct flow_study flow;
	int status = flow_study_begin(&flow, study, false) ?: study_run(study);

	status = status ?: flow_study_decode(&flow, NULL, NULL);
	if (!status)
		print(&flow, kind->name);
	flow_study_end(&flow);
	return status;
}
