// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "attrib/stall.h"
#include "cli/common/commands.h"
#include "cli/common/json.h"
#include "cli/report/page.h"
#include "cli/report/report.h"
#include "record/names.h"
#include "util/cgroup_label.h"
#include "util/util.h"

#define DEFAULT_MIN_STALL_NS NSEC_PER_MSEC
#define DEFAULT_STALLS	     20
#define MAX_STALLS	     20000

/* Of the identity's long cells, people get the one that belongs to the rows. */
static void brief_cells(const struct session *session, struct table *table, enum grouping by,
			const struct identity *who)
{
	const char *cgroup = session_cgroup(session, who->cgroup);

	if (by == BY_VM)
		table_text(table, "vm_id", *who->vm_uuid ? who->vm_uuid : NULL);
	else
		table_text(table, "cgroup", cgroup && cgroup[1] ? cgroup_label(cgroup).text : NULL);
}

static void row_cells(const struct session *session, struct table *table, enum grouping by,
		      const struct row *row)
{
	bool pti = analysis_host(session->analysis)->flags & PTWHO_HOST_PTI;

	if (by == BY_CPU)
		table_id(table, "cpu", row->cpu);
	session_identity_cells(session, table, &row->who);
	if (session->format == OUTPUT_TABLE)
		brief_cells(session, table, by, &row->who);
	report_time_cells(session, table, row->time, row->bytes);

	if (by == BY_CPU) {
		session_time_cell(session, table, "guest_time", row->guest_time);
		session_time_cell(session, table, "host_time", row->host_time);
		session_time_cell(session, table, "idle_time", row->idle_time);
		session_time_cell(session, table, "unattributed", row->unattributed);
	} else if (by == BY_VM) {
		session_time_cell_if(session, table, "host_time", row->who.vm_id, row->host_time);
		table_since(table, RELEASE_0_2);
		session_time_cell_if(session, table, "vmm_time", row->who.vm_id, row->vmm_time);
		table_since(table, RELEASE_0_1);
	} else if (row->user_time || (pti && row->who.where == WHERE_HOST)) {
		session_time_cell(session, table, "user_time", row->user_time);
	} else {
		table_null(table, "user_time");
	}
	table_number(table, "switches", row->switches);
	table_quantity(table, "bytes", row->bytes, format_size(row->bytes).text);
	report_selected_cell(session, table, row);
}

static void print_totals(const struct session *session, const struct report_kind *kind,
			 const struct totals *totals)
{
	struct table *table = report_open(session, kind->name);
	size_t count;
	struct row **rows = cli_need(totals_sorted(totals, &count));

	for (size_t i = 0; i < count; i++) {
		row_cells(session, table, kind->by, rows[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		row_cells(session, table, kind->by, &(struct row){ .who = NOBODY });
		table_end_header(table);
	}
	report_close(session, table);
	free(rows);
}

static int run_totals(struct session *session, const struct report_kind *kind)
{
	return report_totals(session, kind, print_totals);
}

static const struct report_kind tree = { "tree", report_tree, BY_LEAF };

static const struct report_kind kinds[] = {
	{ "space", run_totals, BY_SPACE },
	{ "process", run_totals, BY_PROCESS },
	{ "thread", run_totals, BY_THREAD },
	{ "vm", run_totals, BY_VM },
	{ "vcpu", report_vcpus },
	{ "stall", report_stalls },
	{ "cgroup", report_cgroups, BY_CGROUP },
	{ "cpu", run_totals, BY_CPU },
	{ "exit", report_exits, BY_VM },
	{ "exit,process", report_exits, BY_PROCESS },
	{ "task", report_tasks },
	{ "function", report_functions },
};

#define KIND_NAMES \
	"space, process, thread, vm, vcpu, stall, cgroup, cpu, task, function, exit or exit,process"

static const char *set_kind(void *field, const char *value)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (!strcmp(value, kinds[i].name)) {
			*(const struct report_kind **)field = &kinds[i];
			return NULL;
		}
	}
	return KIND_NAMES;
}

struct choices {
	const struct report_kind *kind;
	const char *html;
	uint64_t min_length, limit;
	bool inlined, lines, no_calls;
};

static const char *set_min(void *field, const char *value)
{
	const uint64_t *length = field;

	if (option_duration(field, value) || *length < MIN_STALL_NS)
		return "a time of 100us or more, such as 10ms";
	return NULL;
}

static const char *set_limit(void *field, const char *value)
{
	const uint64_t *limit = field;

	if (option_number(field, value) || !*limit || *limit > MAX_STALLS)
		return "a number from 1 to 20000";
	return NULL;
}

static int run(int argc, char **argv)
{
	static const struct option_spec options[] = {
		{ "by", "WHAT", "A row for each " KIND_NAMES, .set = set_kind },
		{ "min", "TIME", "With --by stall, only stalls this long (default: 1ms)", set_min,
		  offsetof(struct choices, min_length) },
		{ "limit", "N", "With --by stall, only the N longest (default: 20)", set_limit,
		  offsetof(struct choices, limit) },
		{ "inline", NULL, "With --by function or --html, show inlined functions",
		  option_flag, offsetof(struct choices, inlined) },
		{ "lines", NULL, "As --inline, with a row for each line of source", option_flag,
		  offsetof(struct choices, lines) },
		{ "html", "FILE", "Write one page with the totals and a timeline", option_text,
		  offsetof(struct choices, html) },
		{ "no-calls", NULL, "With --html, draw no flame graph from a branch capture",
		  option_flag, offsetof(struct choices, no_calls) },
		{},
	};
	struct choices choices = {};
	const struct report_kind *kind;
	struct report_kind chosen;
	struct session session;
	bool has_calls;

	session_begin(&session, &report_command, &(struct option_group){ options, &choices }, argc,
		      argv);
	kind = choices.kind;
	if (choices.html && (kind || session.format != OUTPUT_TABLE))
		cli_usage_error(&report_command, "--html goes with none of --by, --json and --csv");
	if ((choices.min_length || choices.limit) && (!kind || kind->run != report_stalls))
		cli_usage_error(&report_command, "--min and --limit go only with --by stall");
	if (choices.no_calls && !choices.html)
		cli_usage_error(&report_command, "--no-calls goes only with --html");
	has_calls = kind ? kind->run == report_functions : choices.html && !choices.no_calls;
	if ((choices.inlined || choices.lines) && !has_calls)
		cli_usage_error(
			&report_command,
			"--inline and --lines are for --by function, and for the flame graph of --html");
	session.code.inlined = choices.inlined;
	session.code.lines = choices.lines;
	if (choices.html)
		return session_end(&session, report_html(&session, choices.html, choices.no_calls));
	if (!kind)
		kind = session.format == OUTPUT_TABLE ? &tree : &kinds[0];
	chosen = *kind;
	chosen.min_length = choices.min_length ?: DEFAULT_MIN_STALL_NS;
	chosen.limit = choices.limit ?: DEFAULT_STALLS;
	return session_end(&session, kind->run(&session, &chosen));
}

const struct command report_command = {
	.name = "report",
	.summary = "Show how long each process, VM, vCPU and address space ran",
	.operands = "[FILE|DIRECTORY]...",
	.examples =
		"  ptwho report trace.ptwho                  # a tree of VMs and the host\n"
		"  ptwho report --by stall trace.ptwho       # the longest stalls, and who caused them\n"
		"  ptwho report --by vcpu trace.ptwho\n"
		"  ptwho report --by process --json trace.ptwho\n"
		"  ptwho report --by function branches.ptwho # after record --mode branches\n"
		"  ptwho report --by function --inline branches.ptwho\n"
		"  ptwho report --html page.html trace.ptwho\n",
	.details = "Without --by, people get a tree, and JSON and CSV get the rows of --by space.\n"
		   "FILE is trace.ptwho unless named, and - is standard input.\n",
	.follows_flow = true,
	.run = run,
};
