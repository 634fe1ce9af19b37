// SPDX-License-Identifier: MIT
/* report --by stall: the longest stalls, and who caused each. */
#include <stdio.h>

#include "attrib/vm_exits.h"
#include "cli/common/moment.h"
#include "cli/common/stall_cells.h"
#include "cli/report/report.h"
#include "stats/label.h"
#include "stats/worst_stalls.h"
#include "util/util.h"

/* A stall that reaches this far beyond --from or --to is still shown whole. */
#define MARGIN_NS (5 * NSEC_PER_SEC)

struct stall_report {
	struct vcpu_states states;
	struct worst_stalls worst;
};

static void exit_cell(struct table *table, const struct stall *stall)
{
	if (stall->exit_reason != NO_ID)
		table_text(table, "exit", vm_exit_name(stall->exit_reason).text);
	else if (stall->flags & STALL_AFTER_HALT)
		table_text(table, "exit", "(woken)");
	else
		table_null(table, "exit");
}

static const char *cgroup_path(const void *session, uint32_t number)
{
	return session_cgroup(session, number);
}

static void script_cells(const struct session *session, struct table *table,
			 const struct stall *stall)
{
	struct stall_source source = { &session->input, analysis_host(session->analysis),
				       cgroup_path, session };

	stall_cells(table, &source, stall);
}

static uint64_t culprit_time(const struct stall *stall)
{
	const uint64_t times[] = {
		[STALL_STEAL] = stall->culprit.time,
		[STALL_THROTTLED] = stall->throttled,
		[STALL_BLOCKED] = stall->blocked,
		[STALL_HOST_TIME] = stall->host_time,
	};

	return times[stall_kind(stall)];
}

static void people_cells(const struct session *session, struct table *table,
			 const struct stall *stall)
{
	const struct identity *who = &stall->who;
	bool has_process = who->pid != NO_ID || who->cr3 != NO_ADDRESS;
	char length[sizeof(struct short_text) + 1];

	snprintf(length, sizeof(length), "%s%s", stall->flags & STALL_PARTIAL ? ">" : "",
		 session_format_time(session, stall_length(stall)).text);
	date_cell(table, &session->input, analysis_host(session->analysis), stall->start);
	table_quantity(table, "time", stall_length(stall), length);
	table_text(table, "stalled", label_vcpu_of_vm(who).text);
	table_text(table, "running", has_process ? label_process_with_doubts(who).text : NULL);
	exit_cell(table, stall);
	table_text(table, "kind", stall_kind_name(stall_kind(stall)));
	table_text(table, "culprit", label_culprit(stall).text);
	table_share(table, "share", culprit_time(stall), stall_length(stall));
}

static void print_stalls(const struct session *session, const struct report_kind *kind,
			 const struct worst_stalls *worst)
{
	struct table *table = report_open(session, kind->name);

	for (size_t i = 0; i < worst->count; i++) {
		if (session->format == OUTPUT_TABLE)
			people_cells(session, table, worst->stalls[i]);
		else
			script_cells(session, table, worst->stalls[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		script_cells(session, table, &(struct stall){ NOBODY });
		table_end_header(table);
	}
	report_close(session, table);
	if (!worst->count && session->format == OUTPUT_TABLE)
		printf("No vCPU stalled for %s or more.\n", format_duration(kind->min_length).text);
	if (worst->count)
		report_warn_of_quotas(session);
}

int report_stalls(struct session *session, const struct report_kind *kind)
{
	struct stall_report *report = cli_need(malloc(sizeof(*report)));
	int status;

	vcpu_states_init(&report->states, session->analysis);
	worst_stalls_init(&report->worst, &report->states, &session->input.selection,
			  kind->min_length, kind->limit);
	session->input.selection.margin = MARGIN_NS;
	status = session_run(session);
	if (!status && !(analysis_host(session->analysis)->flags & PTWHO_HOST_EXITS))
		status = cli_error(
			"%s has no VM exits and wakes, which stalls are found by; record it with ptwho, and without --providers no-exits",
			input_name(&session->input));
	if (!status) {
		if (vcpu_states_finish(&report->states) || stalls_finish(&report->worst.finder))
			cli_need(NULL);
		session->has_match = report->worst.count;
		print_stalls(session, kind, &report->worst);
	}
	worst_stalls_done(&report->worst);
	vcpu_states_done(&report->states);
	free(report);
	return status;
}
