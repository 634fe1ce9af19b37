// SPDX-License-Identifier: MIT
/* report --by stall: the longest stalls, and who caused each. */
#include <stdio.h>

#include "cli/common/perf_messages.h"
#include "cli/common/stall_cells.h"
#include "cli/report/report.h"
#include "stats/worst_stalls.h"
#include "util/util.h"

/* A stall that reaches this far beyond --from or --to is still shown whole. */
#define MARGIN_NS (5 * NSEC_PER_SEC)

struct stall_report {
	struct vcpu_states states;
	struct worst_stalls worst;
};

static const char *cgroup_path(const void *session, uint32_t number)
{
	return session_cgroup(session, number);
}

static void print_stalls(const struct session *session, const struct report_kind *kind,
			 const struct worst_stalls *worst)
{
	const struct stall_source source = { &session->input, analysis_host(session->analysis),
					     cgroup_path, session };
	struct table *table = report_open(session, kind->name);

	for (size_t i = 0; i < worst->count; i++) {
		const struct stall *stall = worst->stalls[i];

		if (session->format == OUTPUT_TABLE)
			stall_cells_for_people(
				table, &source, stall,
				session_format_time(session, stall_length(stall)).text);
		else
			stall_cells(table, &source, stall);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		stall_cells(table, &source, &(struct stall){ NOBODY });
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
		status =
			cli_error("%s has no VM exits and wakes, which stalls are found by; %s",
				  input_name(&session->input), input_exits_advice(&session->input));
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
