// SPDX-License-Identifier: MIT
#include <limits.h>
#include <stdio.h>

#include "cli/common/flow_session.h"
#include "cli/common/json.h"
#include "cli/report/report.h"
#include "flow/profile.h"
#include "stats/label.h"

/* The table shows only the busiest functions. JSON and CSV have all of them. */
#define MAX_TABLE_ROWS 100

static void summarize(const void *argument)
{
	const struct flow_totals *totals = argument;

	json_number("instructions", totals->instructions);
	json_number("mismatches", totals->mismatches);
	json_number("no_image", totals->no_image_time);
	json_number("decoded_bytes", totals->decoded_bytes);
}

/* For people. The table has no column "where", so the VMM's code is marked. */
static void vm_cell(struct table *table, const struct identity *who)
{
	char text[sizeof(struct vm_label) + sizeof(" (host)")];

	snprintf(text, sizeof(text), "%s%s", *who->vm ? label_vm_name(who).text : "?",
		 who->where == WHERE_GUEST ? "" : " (host)");
	table_text(table, "vm", who->where == WHERE_GUEST || who->vm_id ? text : NULL);
}

/* For people. A line of 0 is one that the compiler did not name. */
static void source_cell(struct table *table, const struct function *function)
{
	char text[NAME_MAX + 16];

	if (function->source)
		snprintf(text, sizeof(text), "%.*s:%u", NAME_MAX, basename(function->source),
			 function->line);
	table_text(table, "source", function->source ? text : NULL);
}

static void row_cells(const struct session *session, struct table *table,
		      const struct profile_row *row)
{
	const struct function *function = row->function;
	const struct identity *who = &row->who;
	char *name = cli_need(function_name(function)), *marked = NULL;
	bool has_sources = session->code.inlined || session->code.lines;
	bool for_people = table_format(table) == OUTPUT_TABLE;

	if (for_people) {
		vm_cell(table, who);
		table_id(table, "pid", who->pid);
		if (*who->comm || who->cr3 == NO_ADDRESS)
			table_text(table, "comm", *who->comm ? who->comm : NULL);
		else
			table_hex(table, "comm", who->cr3);
	} else {
		session_identity_cells(session, table, who);
	}
	session_time_cell(session, table, "self", row->counts.self);
	table_share(table, "share", row->counts.self, session->losses.total);
	session_time_cell(session, table, "total", row->total);
	/* No branch shows where an inlined function is entered. */
	table_id(table, "calls", function->inlined ? NO_ID : (int64_t)row->counts.calls);
	if (!for_people)
		table_id(table, "tail_calls",
			 function->inlined ? NO_ID : (int64_t)row->counts.tail_calls);
	table_number(table, "instructions", row->counts.instructions);
	table_text(table, "file",
		   for_people && function->file ? basename(function->file) : function->file);
	if (for_people && has_sources)
		source_cell(table, function);
	if (for_people && function->inlined && asprintf(&marked, "%s (inlined)", name) < 0)
		cli_need(NULL);
	table_text(table, "function", marked ?: name);
	if (!for_people && function->address)
		table_hex(table, "address", function->address);
	else if (!for_people)
		table_null(table, "address");
	if (!for_people && has_sources) {
		enum release before = table_since(table, RELEASE_0_2);

		table_bool(table, "inlined", function->inlined);
		table_text(table, "source", function->source);
		table_id(table, "line", function->line ? (int64_t)function->line : NO_ID);
		table_since(table, before);
	}
	free(marked);
	free(name);
}

static void print(const struct flow_session *flow, const char *by)
{
	const struct session *session = flow->session;
	struct profile profile;
	struct table *table;
	size_t count;

	if (profile_sum(&profile, flow->flow))
		cli_need(NULL);
	count = profile.sorted.count;
	if (session->format == OUTPUT_TABLE && count > MAX_TABLE_ROWS)
		count = MAX_TABLE_ROWS;

	table = report_open_with(session, by, summarize, flow_totals(flow->flow));
	for (size_t i = 0; i < count; i++) {
		row_cells(session, table, profile.sorted.at[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		row_cells(session, table, &(struct profile_row){ NOBODY, &function_lost });
		table_end_header(table);
	}
	report_close(session, table);
	if (count < profile.sorted.count)
		printf("\n%zu more; --csv and --json list them all\n",
		       profile.sorted.count - count);
	profile_done(&profile);
}

int report_functions(struct session *session, const struct report_kind *kind)
{
	struct flow_session flow;
	int status = flow_session_begin(&flow, session, false);

	flow_take_kin(flow.flow);
	if (!status)
		status = session_run(session);
	if (!status)
		status = flow_session_decode(&flow, NULL, NULL);
	if (!status && flow_totals(flow.flow)->lacks_cycles)
		session->losses.estimated = session->losses.total;
	if (!status)
		print(&flow, kind->name);
	flow_session_end(&flow);
	return status;
}
