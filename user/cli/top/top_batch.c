// SPDX-License-Identifier: MIT
/* top for scripts and logs: each interval is printed after the last. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "cli/common/json.h"
#include "cli/common/moment.h"
#include "cli/common/session.h"
#include "cli/top/top.h"
#include "record/names.h"
#include "util/util.h"

#define BAR_WIDTH 50

struct batch {
	struct top_display display;
	const struct input *input;
	const char *origin;
	enum top_sort sort;
	struct table *table;
};

static void print_text(const struct batch *batch, const struct view *view,
		       const struct top_tree *tree)
{
	struct date_text end = format_moment_date(batch->input, &view->host, view->sums.end);

	puts(top_format_title(view, end.text, batch->origin, batch->display.reach).text);
	puts(top_format_summary(view).text);
	for (const struct view_cpu *cpu = view->cpus; cpu < view->cpus + view->cpu_count; cpu++)
		printf("%4" PRIu64 " [%s] %3u%%\n", cpu->cpu, top_format_bar(cpu, BAR_WIDTH).text,
		       top_busy_percent(cpu));
	puts(top_format_columns(TOP_ALL_COLUMNS).text);
	for (size_t i = 0; i < tree->count; i++)
		puts(top_format_line(view, &tree->lines[i], TOP_ALL_COLUMNS, "").text);
	putchar('\n');
}

static void number_cell(struct table *table, const char *key, uint64_t value, bool is_known)
{
	if (is_known)
		table_number(table, key, value);
	else
		table_null(table, key);
}

static void row_cells(struct table *table, const struct view *view, const char *kind,
		      const struct view_row *row)
{
	bool has_threads = (row->kind == VIEW_VM || row->kind == VIEW_VCPU) && row->who.vm_id;
	bool has_exits = has_threads && view->host.flags & PTWHO_HOST_EXITS;

	table_text(table, "kind", kind);
	identity_cells(table, &row->who, NULL);
	table_number(table, "time", row->time);
	table_share(table, "share", row->time, view->sums.total);
	table_number(table, "switches", row->switches);
	number_cell(table, "host_time", row->host_time, has_threads);
	number_cell(table, "exits", row->exits, has_exits);
	number_cell(table, "steal", row->steal, has_exits);
}

static void interval_cells(struct table *table, const struct view *view)
{
	char name[sizeof(view->host.name) + 1];

	text_copy(name, sizeof(name), view->host.name, sizeof(view->host.name));
	table_text(table, "host", *name ? name : NULL);
	table_text(table, "clock", view->host.flags & PTWHO_HOST_HAS_CLOCK ? "monotonic" : "tsc");
	table_number(table, "start", view->sums.start);
	table_number(table, "end", view->sums.end);
}

static void print_row(const struct batch *batch, const struct view *view, const char *kind,
		      const struct view_row *row)
{
	struct table *table = batch->table;

	if (table_format(table) == OUTPUT_CSV)
		interval_cells(table, view);
	row_cells(table, view, kind, row);
	table_since(table, RELEASE_0_2);
	if (table_format(table) == OUTPUT_CSV && batch->input->dates)
		date_cell(table, batch->input, &view->host, view->sums.start);
	table_end_row(table);
}

/*
 * Prints rows in the tree's order. Lines that only sum others are left out, but for idle, which has
 * no rows below it.
 */
static void print_rows(const struct batch *batch, const struct view *view,
		       const struct top_tree *tree)
{
	static const char *const kinds[] = {
		[VIEW_VM] = "vm",
		[VIEW_VCPU] = "vcpu",
		[VIEW_GUEST_PROCESS] = "process",
		[VIEW_HOST_PROCESS] = "process",
	};

	for (const struct top_line *line = tree->lines; line < tree->lines + tree->count; line++) {
		struct view_row row = line->row;

		if (line->branch < BRANCH_HOST || (line->branch == BRANCH_HOST && line->is_child)) {
			print_row(batch, view, kinds[row.kind], &row);
		} else if (line->branch != BRANCH_HOST && !line->is_child) {
			row.who = NOBODY;
			print_row(batch, view, line->label.text, &row);
		}
	}
}

static void print_json(const struct batch *batch, const struct view *view,
		       const struct top_tree *tree)
{
	struct table *head = table_new(OUTPUT_JSON);
	uint64_t unattributed = 0;

	interval_cells(head, view);
	if (batch->input->dates)
		date_cell(head, batch->input, &view->host, view->sums.start);
	json_number("total", view->sums.total);
	json_number("bytes", view->sums.bytes);
	if (batch->display.reach)
		json_number("recorder_reach", batch->display.reach);
	json_open("lost", '{');
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		if (view->sums.lost[cause])
			json_number(gap_cause_name(cause), view->sums.lost[cause]);
		unattributed += view->sums.lost[cause];
	}
	json_close('}');
	json_number("unattributed", unattributed);

	json_open("cpus", '[');
	for (const struct view_cpu *cpu = view->cpus; cpu < view->cpus + view->cpu_count; cpu++) {
		json_open(NULL, '{');
		json_number("cpu", cpu->cpu);
		json_number("guest", cpu->guest);
		json_number("host", cpu->host);
		json_number("idle", cpu->idle);
		json_number("unattributed", cpu->lost);
		json_number("switches", cpu->switches);
		json_close('}');
	}
	json_close(']');

	json_open("rows", '[');
	print_rows(batch, view, tree);
	json_close(']');
	table_end_row(head);
	table_finish(head);
}

static void batch_show(struct top_display *display, struct view *view, bool is_last)
{
	struct batch *batch = container_of(display, struct batch, display);
	struct top_tree tree = top_tree_make(view, batch->sort, false);

	if (table_format(batch->table) == OUTPUT_JSON)
		print_json(batch, view, &tree);
	else if (table_format(batch->table) == OUTPUT_CSV)
		print_rows(batch, view, &tree);
	else
		print_text(batch, view, &tree);
	free(tree.lines);
	view_done(view);
	display->finished = fflush(stdout) || ferror(stdout);
}

static void batch_wait(struct top_display *display, int fd, int ms)
{
	poll(&(struct pollfd){ fd, POLLIN }, 1, ms);
}

static void batch_close(struct top_display *display)
{
	struct batch *batch = container_of(display, struct batch, display);

	table_finish(batch->table);
	free(batch);
}

struct top_display *top_batch_open(const struct input *input, const char *origin,
				   enum top_sort sort, enum output_format format)
{
	struct batch *batch = cli_need(malloc(sizeof(*batch)));

	*batch = (struct batch){
		{ batch_show, batch_wait, batch_close }, input, origin, sort, table_new(format),
	};
	return &batch->display;
}
