// SPDX-License-Identifier: MIT
/* report --by task */
#include <inttypes.h>

#include "cli/report/report.h"
#include "stats/label.h"
#include "task/task_totals.h"

/*
 * Waits are known only if wakeups were recorded. Otherwise only those after a preemption would
 * show.
 */
static bool knows_waits(const struct session *session, const struct task_row *row)
{
	uint32_t flags = analysis_host(session->analysis)->flags;

	return row->task.source == PTWHO_SOURCE_MARKERS || flags & PTWHO_HOST_TASKS ||
	       (row->who.vcpu != NO_ID && flags & PTWHO_HOST_EXITS);
}

static void optional_time(const struct session *session, struct table *table, const char *key,
			  uint64_t time, bool known)
{
	if (known)
		session_time_cell(session, table, key, time);
	else
		table_null(table, key);
}

/*
 * The table leaves out the columns that do not tell tasks apart, so that a row fits a wide
 * terminal.
 */
static void owner_cells(const struct session *session, struct table *table,
			const struct task_row *row)
{
	const struct identity *who = &row->who;

	if (session->format != OUTPUT_TABLE) {
		session_identity_cells(session, table, who);
		return;
	}
	table_text(table, "vm", *who->vm ? label_vm_name(who).text : NULL);
	table_id(table, "pid", who->pid);
	if (who->pid < 0 && who->cr3 != NO_ADDRESS)
		table_hex(table, "cr3", who->cr3);
	else
		table_null(table, "cr3");
}

static void row_cells(const struct session *session, struct table *table,
		      const struct task_row *row)
{
	const struct ptwho_task *task = &row->task;
	bool waits = knows_waits(session, row), for_scripts = session->format != OUTPUT_TABLE;

	table_text(table, "source", task->source == PTWHO_SOURCE_MARKERS ? "markers" : "scheduler");
	table_number(table, "task", task->id);
	table_text(table, "name", *task->name ? task->name : NULL);
	owner_cells(session, table, row);
	if (task->priority == PTWHO_NO_PRIORITY)
		table_null(table, "priority");
	else
		table_signed(table, "priority", task->priority);

	session_time_cell(session, table, "time", row->run_time);
	table_number(table, "polls", row->polls);
	session_time_cell(session, table, "longest_poll", row->longest_poll);
	if (for_scripts) {
		table_id(table, "longest_poll_start",
			 row->longest_poll ? (int64_t)row->longest_poll_start : NO_ID);
		table_id(table, "waits", waits ? (int64_t)row->waits : NO_ID);
	}
	optional_time(session, table, "wait_time", row->wait_time, waits);
	optional_time(session, table, "latency_p50", row->median_wait, waits && row->waits);
	optional_time(session, table, "latency_p99", row->p99_wait, waits && row->waits);
	optional_time(session, table, "latency_max", row->worst_wait, waits && row->waits);
	table_id(table, "missed_deadlines", row->had_deadline ? (int64_t)row->missed : NO_ID);
}

static void print_rows(const struct session *session, const struct task_totals *totals)
{
	struct table *table = report_open(session, "task");

	for (size_t i = 0; i < totals->count; i++) {
		row_cells(session, table, &totals->rows[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		row_cells(session, table, &(struct task_row){ .who = NOBODY });
		table_end_header(table);
	}
	report_close(session, table);
}

static void tell_of_missing(struct session *session, const struct task_totals *totals,
			    uint64_t dropped)
{
	uint32_t flags = analysis_host(session->analysis)->flags;

	if (dropped) {
		cli_warning(
			"%" PRIu64
			" markers were dropped, since it is not known who ran or too many ids were alive; end tasks with task_end",
			dropped);
		session->input.lossy = true;
	}
	if (!(flags & PTWHO_HOST_SIDEBAND) && !totals->count)
		cli_note(
			"there are no tasks without sideband or markers; use 'ptwho record --providers task --ptwrite'");
	else if (flags & PTWHO_HOST_SIDEBAND && !(flags & PTWHO_HOST_TASKS))
		cli_note(
			"for threads' waits, priorities and deadlines, record with --providers task");
}

int report_tasks(struct session *session, const struct report_kind *kind)
{
	struct lifecycle *lifecycle;
	struct task_totals totals;
	int status;

	task_totals_init(&totals);
	if (lifecycle_new(session->analysis, &session->input.selection, ALL_SOURCES, &totals.hooks,
			  &lifecycle))
		cli_need(NULL);
	lifecycle_follow_everyone(lifecycle);
	status = session_run(session);
	if (!status) {
		if (lifecycle_finish(lifecycle))
			cli_need(NULL);
		task_totals_sort(&totals);
		session->has_match = totals.count;
		print_rows(session, &totals);
		tell_of_missing(session, &totals, lifecycle_dropped(lifecycle));
	}
	lifecycle_free(lifecycle);
	task_totals_done(&totals);
	return status;
}
