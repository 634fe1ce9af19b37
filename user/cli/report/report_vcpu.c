// SPDX-License-Identifier: MIT
/* report --by vcpu: where each vCPU's time went, and who took what it did not get. */
#include <stdio.h>

#include "cli/common/json.h"
#include "cli/report/report.h"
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

struct label {
	char text[VM_NAME_BYTES + 32];
};

static struct label holder_label(const struct identity *who)
{
	struct label label = { "unknown" };

	if (who->vm_id)
		snprintf(label.text, sizeof(label.text), "%s vCPU %d", who->vm, who->vcpu);
	else if (who->flags & IDENTITY_IDLE)
		snprintf(label.text, sizeof(label.text), "idle");
	else if (who->pid != NO_ID)
		snprintf(label.text, sizeof(label.text), "%s (pid %d)", who->comm, who->pid);
	return label;
}

static void print_json_holders(struct holder **holders, size_t count)
{
	struct table *table = table_new(OUTPUT_JSON);

	json_open("held_by", '[');
	for (size_t i = 0; i < count; i++) {
		identity_cells(table, holders[i]->who);
		table_number(table, "time", holders[i]->time);
		table_end_row(table);
	}
	json_close(']');
	table_finish(table);
}

static void holder_cells(const struct session *session, struct table *table,
			 const struct vcpu_wait *wait)
{
	size_t count = 0;
	struct holder **holders = wait ? cli_need(vcpu_wait_holders(wait, &count)) : NULL;

	if (session->format == OUTPUT_JSON && wait) {
		print_json_holders(holders, count);
	} else if (session->format == OUTPUT_JSON) {
		table_null(table, "held_by");
	} else if (session->format == OUTPUT_CSV && count) {
		table_text(table, "held_by", holder_label(holders[0]->who).text);
		table_number(table, "held_time", holders[0]->time);
	} else if (session->format == OUTPUT_CSV) {
		table_null(table, "held_by");
		table_null(table, "held_time");
	}
	free(holders);
}

static void time_cell(const struct session *session, struct table *table, const char *key,
		      bool known, uint64_t time)
{
	if (known)
		session_time_cell(session, table, key, time);
	else
		table_null(table, key);
}

static void line_cells(const struct session *session, struct table *table, const struct line *line)
{
	const struct vcpu_wait *wait = line->wait;
	const struct row *row = &line->row;
	struct identity who = row->who;

	/* For people, the VM's name and the number say it better. */
	if (session->format == OUTPUT_TABLE && who.vm_id)
		who.vmcs = NO_ADDRESS;
	identity_cells(table, &who);
	report_time_cells(session, table, row->time, row->bytes);
	time_cell(session, table, "host_time", who.vm_id, row->host_time);
	time_cell(session, table, "halted", wait, wait ? wait->halted : 0);
	time_cell(session, table, "blocked", wait, wait ? wait->blocked : 0);
	time_cell(session, table, "steal", wait, wait ? wait->steal : 0);
	table_number(table, "switches", row->switches);
	if (session->format != OUTPUT_TABLE ||
	    !(analysis_host(session->analysis)->flags & PTWHO_HOST_EXITS))
		table_quantity(table, "bytes", row->bytes, format_size(row->bytes).text);
	holder_cells(session, table, wait);
}

static void add_holder_rows(const struct session *session, struct table *table,
			    const struct vcpu_wait *wait)
{
	size_t count;
	struct holder **holders = cli_need(vcpu_wait_holders(wait, &count));

	for (size_t i = 0; i < count && i < MAX_HOLDERS; i++) {
		if (holders[i]->time < wait->steal / LEAST_HOLDER_PARTS)
			break;
		table_text(table, "waiting", i ? "" : holder_label(&wait->vcpu).text);
		table_text(table, "held_by", holder_label(holders[i]->who).text);
		session_time_cell(session, table, "steal", holders[i]->time);
		table_share(table, "share", holders[i]->time, wait->steal);
		table_end_row(table);
	}
	free(holders);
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

static bool has_line(const struct lines *lines, const struct vcpu_wait *wait)
{
	for (size_t i = 0; i < lines->count; i++) {
		if (lines->lines[i].wait == wait)
			return true;
	}
	return false;
}

/* A vCPU that never got to run has a line too. */
static struct lines make_lines(const struct session *session, const struct totals *totals,
			       const struct vcpu_waits *waits)
{
	static const struct vcpu_wait no_wait;
	bool recorded = analysis_host(session->analysis)->flags & PTWHO_HOST_EXITS;
	struct lines lines = {};
	struct vcpu_wait *wait;
	size_t count;
	struct row **rows = cli_need(totals_sorted(totals, &count));

	for (size_t i = 0; i < count; i++) {
		bool has_waits = recorded && rows[i]->who.vm_id;

		add_line(&lines, rows[i],
			 has_waits ? vcpu_waits_find(waits, &rows[i]->who) ?: &no_wait : NULL);
	}
	map_for_each(&waits->vcpus, wait) {
		if ((wait->steal || wait->halted || wait->blocked) && !has_line(&lines, wait) &&
		    selection_has_identity(waits->selection, &wait->vcpu))
			add_line(&lines, &(struct row){ .who = wait->vcpu }, wait);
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
	session_listen(session, &totals->listener);
	vcpu_waits_init(waits, session->analysis, &session->input.selection);
	status = session_run(session);
	if (!status) {
		struct lines lines;

		if (vcpu_states_cut(&waits->states))
			cli_need(NULL);
		lines = make_lines(session, totals, waits);
		print_lines(session, kind, &lines);
		free(lines.lines);
	}
	vcpu_waits_done(waits);
	totals_done(totals);
	free(waits);
	free(totals);
	return status;
}
