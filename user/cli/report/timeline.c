// SPDX-License-Identifier: MIT
#include "cli/common/commands.h"
#include "cli/common/moment.h"
#include "cli/common/session.h"
#include "record/names.h"
#include "util/util.h"

struct timeline {
	struct listener listener;
	struct session session;
	struct table *table;
};

static int print_span(struct listener *listener, const struct span *span)
{
	struct timeline *timeline = container_of(listener, struct timeline, listener);
	const struct session *session = &timeline->session;
	const struct ptwho_host *host = analysis_host(session->analysis);
	const struct identity *who = span->who;
	struct table *table = timeline->table;

	table_number(table, "cpu", span->cpu);
	moment_cell(table, "start", &session->input, host, span->start);
	if (session->format == OUTPUT_TABLE) {
		session_time_cell(session, table, "time", span->end - span->start);
	} else {
		table_number(table, "end", span->end);
		table_text(table, "clock", session_clock_name(session));
	}
	session_identity_cells(session, table, who);
	table_bool(table, "lazy", who->flags & IDENTITY_LAZY);
	table_text(table, "cause", who->cause ? gap_cause_name(who->cause) : NULL);
	table_bool(table, "estimated", span->estimated);
	if (session->format != OUTPUT_TABLE) {
		table_number(table, "offset", span->offset);
		table_number(table, "bytes", span->bytes);
		table_since(table, RELEASE_0_2);
		if (session->input.dates)
			date_cell(table, &session->input, host, span->start);
	}
	return table_end_row(table);
}

static int run(int argc, char **argv)
{
	struct timeline timeline = { .listener.span = print_span };
	int status;

	session_begin(&timeline.session, &timeline_command, NULL, argc, argv);
	timeline.table = table_new(timeline.session.format);
	session_listen(&timeline.session, &timeline.listener);
	status = session_run(&timeline.session);
	table_finish(timeline.table);
	return session_end(&timeline.session, status);
}

const struct command timeline_command = {
	.name = "timeline",
	.summary = "List who ran, span by span",
	.operands = "[FILE|DIRECTORY]...",
	.examples = "  ptwho timeline trace.ptwho\n"
		    "  ptwho timeline --json trace.ptwho   # one span a line\n",
	.details = "Spans come in the order in which they ended.\n",
	.run = run,
};
