// SPDX-License-Identifier: MIT
/* report --by vcpu: where each vCPU's time went, and who took what it did not get. */
#include <stdio.h>

#include "cli/common/json.h"
#include "cli/report/report.h"
#include "stats/label.h"
#include "stats/vcpu_waits.h"
#include "util/array.h"

/* For people. JSON has them all. */
#define MAX_HOLDERS	   5
#define LEAST_HOLDER_PARTS 100

struct line {
	struct row row;
	const struct vcpu_wait *wait; /* NULL unless it is a vCPU whose waits were recorded */
};

struct lines {
	struct line *lines;
	size_t count, capacity;
};

static void print_json_holders(const struct session *session, struct holder **holders, size_t count)
{
	struct table *table = table_new(OUTPUT_JSON);

	json_open("held_by", '[');
	for (size_t i = 0; i < count; i++)
		report_holder(session, table, holders[i]->who, holders[i]->time);
	json_close(']');
	table_finish(table);
}

static void holder_cells(const struct session *session, struct table *table,
			 const struct vcpu_wait *wait)
{
	size_t count = 0;
	struct holder **holders = wait ? cli_need(holders_sorted(&wait->holders, &count)) : NULL;

	if (session->format == OUTPUT_JSON && wait) {
		print_json_holders(session, holders, count);
	} else if (session->format == OUTPUT_JSON) {
		table_null(table, "held_by");
	} else if (session->format == OUTPUT_CSV && count) {
		table_text(table, "held_by", label_holder(holders[0]->who).text);
		table_number(table, "held_time", holders[0]->time);
	} else if (session->format == OUTPUT_CSV) {
		table_null(table, "held_by");
		table_null(table, "held_time");
	}
	free(holders);
}

/* @wait is NULL if throttling was not recorded. */
static void quota_cells(const struct session *session, struct table *table,
			const struct vcpu_wait *wait)
{
	size_t count = 0;
	struct quota_time **quotas = wait ? cli_need(vcpu_wait_quotas(wait, &count)) : NULL;

	session_time_cell_if(session, table, "throttled",
			     wait && (count || session->format != OUTPUT_TABLE),
			     wait ? wait->throttled : 0);
	if (session->format == OUTPUT_JSON && wait) {
		json_open("throttled_by", '[');
		for (size_t i = 0; i < count; i++) {
			json_open(NULL, '{');
			json_text("cgroup", session_cgroup(session, quotas[i]->cgroup));
			json_number("time", quotas[i]->time);
			json_close('}');
		}
		json_close(']');
	} else if (session->format != OUTPUT_TABLE) {
		table_text(table, "throttled_by",
			   count ? session_cgroup(session, quotas[0]->cgroup) : NULL);
	}
	free(quotas);
}

static void wait_cells(const struct session *session, struct table *table,
		       const struct vcpu_wait *wait)
{
	static const struct histogram none;
	const struct histogram *waits = wait ? &wait->waits : &none;

	quota_cells(session, table,
		    analysis_host(session->analysis)->flags & PTWHO_HOST_QUOTAS ? wait : NULL);
	session_time_cell_if(session, table, "wait_p50", waits->count,
			     histogram_percentile(waits, 50));
	session_time_cell_if(session, table, "wait_p99", waits->count,
			     histogram_percentile(waits, 99));
	session_time_cell_if(session, table, "wait_max", waits->count, waits->most);
	table_id(table, "slices", wait ? (int64_t)wait->slices : NO_ID);
}

static void line_cells(const struct session *session, struct table *table, const struct line *line)
{
	bool has_exits = analysis_host(session->analysis)->flags & PTWHO_HOST_EXITS;
	const struct vcpu_wait *wait = line->wait;
	const struct row *row = &line->row;
	struct identity who = row->who;

	/* For people, the VM's name and the number say it better. */
	if (session->format == OUTPUT_TABLE && who.vm_id)
		who.vmcs = NO_ADDRESS;
	session_identity_cells(session, table, &who);
	report_time_cells(session, table, row->time, row->bytes);
	session_time_cell_if(session, table, "host_time", who.vm_id, row->host_time);
	session_time_cell_if(session, table, "halted", wait, wait ? wait->halted : 0);
	session_time_cell_if(session, table, "blocked", wait, wait ? wait->blocked : 0);
	session_time_cell_if(session, table, "steal", wait, wait ? wait->steal : 0);
	table_since(table, RELEASE_0_2);
	wait_cells(session, table, wait);
	table_since(table, RELEASE_0_1);
	/* A guest's switches are its VM entries, which people take for time slices. */
	if (session->format != OUTPUT_TABLE || !has_exits) {
		table_number(table, "switches", row->switches);
		table_quantity(table, "bytes", row->bytes, format_size(row->bytes).text);
	}
	holder_cells(session, table, wait);
	report_selected_cell(session, table, row);
}

static void add_cause(const struct session *session, struct table *table,
		      const struct vcpu_wait *wait, const char *cause, uint64_t time, size_t *shown)
{
	if (*shown == MAX_HOLDERS || time < wait->steal / LEAST_HOLDER_PARTS)
		return;
	table_text(table, "waiting", (*shown)++ ? "" : label_vcpu_of_vm(&wait->vcpu).text);
	table_text(table, "held_by", cause);
	session_time_cell(session, table, "steal", time);
	table_share(table, "share", time, wait->steal);
	table_end_row(table);
}

/* Quotas and holders, in one order. */
static void add_holder_rows(const struct session *session, struct table *table,
			    const struct vcpu_wait *wait)
{
	size_t holder_count, quota_count, shown = 0;
	struct holder **holders = cli_need(holders_sorted(&wait->holders, &holder_count));
	struct quota_time **quotas = cli_need(vcpu_wait_quotas(wait, &quota_count));

	for (size_t h = 0, q = 0; h < holder_count || q < quota_count;) {
		if (h == holder_count || (q < quota_count && quotas[q]->time > holders[h]->time)) {
			add_cause(session, table, wait,
				  label_quota(session_cgroup(session, quotas[q]->cgroup)).text,
				  quotas[q]->time, &shown);
			q++;
		} else {
			add_cause(session, table, wait, label_holder(holders[h]->who).text,
				  holders[h]->time, &shown);
			h++;
		}
	}
	free(holders);
	free(quotas);
}

static void print_holders(const struct session *session, const struct lines *lines)
{
	struct table *table = NULL;

	for (size_t i = 0; i < lines->count; i++) {
		const struct vcpu_wait *wait = lines->lines[i].wait;

		if (!wait || !wait->steal)
			continue;
		if (!table) {
			putchar('\n');
			table = table_new(OUTPUT_TABLE);
		}
		add_holder_rows(session, table, wait);
	}
	if (table)
		table_finish(table);
}

static void add_line(struct lines *lines, const struct row *row, const struct vcpu_wait *wait)
{
	if (array_reserve(&lines->lines, &lines->capacity, lines->count + 1))
		cli_need(NULL);
	lines->lines[lines->count++] = (struct line){ *row, wait };
}

static bool has_waited(const struct vcpu_wait *wait)
{
	return wait && (wait->steal || wait->halted || wait->blocked);
}

/* A vCPU that never got to run has a line too. */
static struct lines make_lines(const struct session *session, struct totals *totals,
			       const struct vcpu_waits *waits)
{
	static const struct vcpu_wait no_wait;
	bool recorded = analysis_host(session->analysis)->flags & PTWHO_HOST_EXITS;
	const struct vcpu_wait *wait;
	struct lines lines = {};
	struct row **rows;
	size_t count;

	map_for_each(&waits->vcpus, wait) {
		if (has_waited(wait) && selection_has_identity(waits->selection, &wait->vcpu))
			cli_need((void *)totals_get_row(totals, &wait->vcpu));
	}
	rows = cli_need(totals_sorted(totals, &count));
	for (size_t i = 0; i < count; i++) {
		bool has_waits = recorded && rows[i]->who.vm_id;

		add_line(&lines, rows[i],
			 has_waits ? vcpu_waits_find(waits, &rows[i]->who) ?: &no_wait : NULL);
	}
	free(rows);
	return lines;
}

static void print_lines(const struct session *session, const struct report_kind *kind,
			const struct lines *lines)
{
	struct table *table = report_open(session, kind->name);

	for (size_t i = 0; i < lines->count; i++) {
		line_cells(session, table, &lines->lines[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		line_cells(session, table, &(struct line){ .row.who = NOBODY });
		table_end_header(table);
	}
	report_close(session, table);
	if (session->format == OUTPUT_TABLE)
		print_holders(session, lines);
}

int report_vcpus(struct session *session, const struct report_kind *kind)
{
	struct vcpu_waits *waits = cli_need(malloc(sizeof(*waits)));
	struct totals *totals = cli_need(malloc(sizeof(*totals)));
	int status;

	totals_init(totals, BY_VCPU);
	session_listen_to_all(session, &totals->listener);
	vcpu_waits_init(waits, session->analysis, &session->input.selection);
	status = session_run(session);
	if (!status) {
		struct lines lines;

		if (vcpu_waits_finish(waits))
			cli_need(NULL);
		lines = make_lines(session, totals, waits);
		session->has_match = lines.count;
		print_lines(session, kind, &lines);
		if (map_count(&waits->vcpus))
			report_warn_of_quotas(session);
		free(lines.lines);
	}
	vcpu_waits_done(waits);
	totals_done(totals);
	free(waits);
	free(totals);
	return status;
}
