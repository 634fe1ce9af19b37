// SPDX-License-Identifier: MIT
/* What every kind of report prints: the totals before its rows, and the cells of time. */
#include <stdio.h>

#include "cli/common/host_limits.h"
#include "cli/common/json.h"
#include "cli/common/moment.h"
#include "cli/report/report.h"
#include "record/names.h"

static void print_json_summary(const struct session *session, const char *host, const char *by)
{
	const struct losses *losses = &session->losses;

	json_text("host", *host ? host : NULL);
	json_text("by", by);
	json_text("clock", session_clock_name(session));
	json_number("start", losses->start);
	json_number("end", losses->end);
	json_number("total", losses->total);
	json_number("selected", session_selected_time(session));
	json_number("estimated", losses->estimated);
	json_number("unattributed", losses->unattributed);
	json_number("bytes_before_psb", session->input.bytes_before_psb);
	json_open("losses", '{');
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		if (!losses->by_cause[cause].count)
			continue;
		json_open(gap_cause_name(cause), '{');
		json_number("time", losses->by_cause[cause].time);
		json_number("count", losses->by_cause[cause].count);
		json_close('}');
	}
	json_close('}');
}

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100 * (double)part / (double)whole : 0;
}

static void print_summary(const struct session *session, const char *host)
{
	const struct losses *losses = &session->losses;
	char clean[TEXT_CLEAN_BYTES(sizeof(((struct ptwho_host *)0)->name))];

	if (*host)
		printf("%s: ", text_clean(clean, sizeof(clean), host, SIZE_MAX, true));
	printf("%s traced", session_format_time(session, losses->end - losses->start).text);
	if (session->input.dates && losses->any)
		printf(" from %s", format_moment(&session->input, analysis_host(session->analysis),
						 losses->start)
					   .text);
	if (losses->total != losses->end - losses->start)
		printf(", %s of CPU time", session_format_time(session, losses->total).text);
	if (selection_names_someone(&session->input.selection))
		printf(", %s of it selected",
		       session_format_time(session, session_selected_time(session)).text);
	printf(", %.2f%% unattributed", percent(losses->unattributed, losses->total));
	if (percent(losses->estimated, losses->total) >= 1)
		printf(", %.0f%% with estimated times", percent(losses->estimated, losses->total));
	if (session->input.bytes_before_psb)
		printf("; %s before the first PSB cannot be decoded",
		       format_size(session->input.bytes_before_psb).text);
	puts("\n");
}

struct table *report_open_with(const struct session *session, const char *by,
			       void (*summarize)(const void *argument), const void *argument)
{
	const struct ptwho_host *host = analysis_host(session->analysis);
	struct table *table = table_new(session->format);
	char name[sizeof(host->name) + 1];

	text_copy(name, sizeof(name), host->name, sizeof(host->name));
	if (session->format == OUTPUT_JSON) {
		json_open(NULL, '{');
		print_json_summary(session, name, by);
		if (summarize)
			summarize(argument);
		json_open("rows", '[');
	} else if (session->format == OUTPUT_TABLE) {
		print_summary(session, name);
	} else {
		table_set_constant(table, "host", name);
	}
	return table;
}

struct table *report_open(const struct session *session, const char *by)
{
	return report_open_with(session, by, NULL, NULL);
}

void report_close(const struct session *session, struct table *table)
{
	table_finish(table);
	if (session->format == OUTPUT_JSON) {
		json_close(']');
		json_close('}');
	}
}

void report_time_cells(const struct session *session, struct table *table, uint64_t time,
		       uint64_t bytes)
{
	const struct losses *losses = &session->losses;

	session_time_cell(session, table, "time", time);
	table_share(table, "share", losses->total ? time : bytes, losses->total ?: losses->bytes);
}

void report_selected_cell(const struct session *session, struct table *table, const struct row *row)
{
	enum release before = table_since(table, RELEASE_0_2);
	bool differs =
		selection_names_someone(&session->input.selection) && row->selected != row->time;

	session_time_cell_if(session, table, "selected", differs || session->format != OUTPUT_TABLE,
			     row->selected);
	table_since(table, before);
}

void report_holder(const struct session *session, struct table *table, const struct identity *who,
		   uint64_t time)
{
	session_identity_cells(session, table, who);
	table_number(table, "time", time);
	table_end_row(table);
}

void report_warn_of_quotas(const struct session *session)
{
	const char *why = why_no_quotas(analysis_host(session->analysis));

	if (session->input.state.format == INPUT_PERF &&
	    analysis_host(session->analysis)->flags & PTWHO_HOST_EXITS)
		why = "perf does not record CPU quotas, so a holder may be blamed for a vCPU's own throttling; check cpu.stat";
	if (why)
		cli_warning("%s", why);
}

int report_totals(struct session *session, const struct report_kind *kind,
		  void (*print)(const struct session *session, const struct report_kind *kind,
				const struct totals *totals))
{
	struct totals *totals = cli_need(malloc(sizeof(*totals)));
	int status;

	totals_init(totals, kind->by);
	session_listen_to_all(session, &totals->listener);
	status = session_run(session);
	if (!status)
		print(session, kind, totals);
	totals_done(totals);
	free(totals);
	return status;
}
