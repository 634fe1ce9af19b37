// SPDX-License-Identifier: MIT
/* top for scripts and logs: each interval is printed after the last. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "cli/common/json.h"
#include "cli/common/moment.h"
#include "cli/common/session.h"
#include "cli/common/stall_cells.h"
#include "cli/top/top.h"
#include "cli/top/top_cgroups.h"
#include "cli/top/top_stalls.h"
#include "record/names.h"
#include "util/util.h"

#define BAR_WIDTH 50

struct batch {
	struct top_display display;
	const struct input *input;
	const char *origin;
	enum top_page page;
	enum top_sort sort;
	struct table *table;
};

static void print_tree_text(const struct batch *batch, const struct view *view)
{
	struct top_tree tree = top_tree_make(view, batch->sort, false);
	struct top_layout layout = { TOP_ANY_WIDTH };

	puts(top_format_columns(layout).text);
	for (size_t i = 0; i < tree.count; i++)
		puts(top_format_line(view, &tree.lines[i], layout, "").text);
	free(tree.lines);
}

static void print_stall_text(const struct batch *batch, const struct view *view)
{
	struct date_text when = format_moment_date(batch->input, &view->host, view->sums.end);
	int width = (int)strlen(when.text);
	char cell[2 * sizeof(when)];

	snprintf(cell, sizeof(cell), "%-*s", width, "DATE");
	puts(top_format_stall_columns(cell, TOP_ANY_WIDTH).text);
	for (size_t i = 0; i < view->stall_count; i++) {
		struct stall stall = stall_in_ns(&view->stalls[i], &view->host);

		when = format_moment_date(batch->input, &view->host, view->stalls[i].start);
		snprintf(cell, sizeof(cell), "%*s", width, when.text);
		puts(top_format_stall(&stall, cell, TOP_ANY_WIDTH).text);
	}
}

static void print_cgroup_text(const struct view *view)
{
	struct top_cgroups cgroups = top_cgroups_make(view);

	puts(top_format_cgroup_columns().text);
	for (size_t i = 0; i < cgroups.count; i++)
		puts(top_format_cgroup(view, &cgroups.lines[i], TOP_ANY_WIDTH).text);
	free(cgroups.lines);
}

static void print_text(const struct batch *batch, const struct view *view)
{
	struct date_text end = format_moment_date(batch->input, &view->host, view->sums.end);

	puts(top_format_title(view, end.text, batch->origin, batch->display.reach).text);
	puts(top_format_summary(view).text);
	for (const struct view_cpu *cpu = view->cpus; cpu < view->cpus + view->cpu_count; cpu++)
		printf("%4" PRIu64 " [%s] %3u%%\n", cpu->cpu, top_format_bar(cpu, BAR_WIDTH).text,
		       top_busy_percent(cpu));
	if (batch->page == TOP_STALLS)
		print_stall_text(batch, view);
	else if (batch->page == TOP_CGROUPS)
		print_cgroup_text(view);
	else
		print_tree_text(batch, view);
	putchar('\n');
}

static void number_cell(struct table *table, const char *key, uint64_t value, bool is_known)
{
	if (is_known)
		table_number(table, key, value);
	else
		table_null(table, key);
}

static void who_cells(struct table *table, const struct view *view, const struct identity *who)
{
	identity_cells(table, who, view_cgroup_path(view, who->cgroup));
}

static int compare_holds(const void *left, const void *right)
{
	const struct view_hold *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	return a < b ? -1 : a > b;
}

/* Those of quotas or those of holders, longest first, and then NULL. The caller frees the array. */
static const struct view_hold **list_holds(const struct view *view, const struct view_row *row,
					   bool of_quotas)
{
	size_t count, listed = 0;
	const struct view_hold *holds = view_holds_of(view, row, &count);
	const struct view_hold **list = cli_need(calloc(count + 1, sizeof(void *)));

	for (size_t i = 0; i < count; i++) {
		if (!!holds[i].quota == of_quotas)
			list[listed++] = &holds[i];
	}
	qsort(list, listed, sizeof(void *), compare_holds);
	return list;
}

static void print_json_holds(const char *key, const struct view *view,
			     const struct view_hold **holds)
{
	struct table *table = table_new(OUTPUT_JSON);

	json_open(key, '[');
	for (; *holds; holds++) {
		if ((*holds)->quota)
			table_text(table, "cgroup", view_cgroup_path(view, (*holds)->quota));
		else
			who_cells(table, view, &(*holds)->holder);
		table_number(table, "time", (*holds)->time);
		table_end_row(table);
	}
	json_close(']');
	table_finish(table);
}

/* As in `report --by vcpu`, JSON has them all and CSV the largest. */
static void hold_cells(struct table *table, const struct view *view, const struct view_row *row,
		       bool has_holders, bool has_quotas)
{
	const struct view_hold **quotas = list_holds(view, row, true);
	const struct view_hold **holders = list_holds(view, row, false);
	const struct view_hold *chief = has_holders ? *holders : NULL;
	bool is_json = table_format(table) == OUTPUT_JSON;

	if (is_json && has_quotas)
		print_json_holds("throttled_by", view, quotas);
	else
		table_text(table, "throttled_by",
			   has_quotas && *quotas ? view_cgroup_path(view, (*quotas)->quota) : NULL);
	if (is_json && has_holders)
		print_json_holds("held_by", view, holders);
	else
		table_text(table, "held_by", chief ? top_label_holder(&chief->holder).text : NULL);
	if (!is_json)
		number_cell(table, "held_time", chief ? chief->time : 0, chief);
	free(quotas);
	free(holders);
}

static void row_cells(struct table *table, const struct view *view, const char *kind,
		      const struct view_row *row)
{
	bool has_threads = (row->kind == VIEW_VM || row->kind == VIEW_VCPU) && row->who.vm_id;
	bool has_exits = has_threads && view->host.flags & PTWHO_HOST_EXITS;
	bool has_quotas = has_exits && view->host.flags & PTWHO_HOST_QUOTAS;

	table_text(table, "kind", kind);
	who_cells(table, view, &row->who);
	table_number(table, "time", row->time);
	table_share(table, "share", row->time, view->sums.total);
	table_number(table, "switches", row->switches);
	number_cell(table, "host_time", row->host_time, has_threads);
	number_cell(table, "exits", row->exits, has_exits);
	number_cell(table, "steal", row->steal, has_exits);
	table_since(table, RELEASE_0_2);
	number_cell(table, "vmm_time", row->vmm_time, has_threads && row->kind == VIEW_VM);
	number_cell(table, "throttled", row->throttled, has_quotas);
	hold_cells(table, view, row, has_exits, has_quotas);
	number_cell(table, "stall_count", view_row_stall_count(row), has_exits);
	number_cell(table, "stall_time", row->stall_time, has_exits);
	number_cell(table, "worst_stall", row->worst_stall, has_exits);
	table_since(table, RELEASE_0_1);
}

static void host_cells(struct table *table, const struct view *view)
{
	char name[sizeof(view->host.name) + 1];

	text_copy(name, sizeof(name), view->host.name, sizeof(view->host.name));
	table_text(table, "host", *name ? name : NULL);
	table_text(table, "clock", view->host.flags & PTWHO_HOST_HAS_CLOCK ? "monotonic" : "tsc");
}

static void interval_cells(struct table *table, const struct view *view)
{
	host_cells(table, view);
	table_number(table, "start", view->sums.start);
	table_number(table, "end", view->sums.end);
}

/* They are no rows, since scripts add those up and the VMM's process has the same time. */
static void print_vmm_threads(const struct view *view, const struct top_line *vm)
{
	struct table *table = table_new(OUTPUT_JSON);

	json_open("vmm_threads", '[');
	for (const struct top_line *line = vm + 1; line <= vm + vm->children; line++) {
		if (line->row.kind != VIEW_VMM_THREAD)
			continue;
		who_cells(table, view, &line->row.who);
		table_number(table, "time", line->row.time);
		table_end_row(table);
	}
	json_close(']');
	table_finish(table);
}

static void print_row(const struct batch *batch, const struct view *view, const char *kind,
		      const struct top_line *line)
{
	const struct view_row *row = &line->row;
	struct table *table = batch->table;

	if (table_format(table) == OUTPUT_CSV)
		interval_cells(table, view);
	row_cells(table, view, kind, row);
	if (table_format(table) == OUTPUT_JSON && row->kind == VIEW_VM)
		print_vmm_threads(view, line);
	table_since(table, RELEASE_0_2);
	if (table_format(table) == OUTPUT_CSV && batch->input->dates)
		date_cell(table, batch->input, &view->host, view->sums.start);
	table_end_row(table);
}

/*
 * Prints rows in the tree's order. Lines that only sum others are left out, but for idle, which has
 * no rows below it.
 */
static void print_rows(const struct batch *batch, const struct view *view)
{
	static const char *const kinds[] = {
		[VIEW_VM] = "vm",
		[VIEW_VCPU] = "vcpu",
		[VIEW_GUEST_PROCESS] = "process",
		[VIEW_HOST_PROCESS] = "process",
	};
	struct top_tree tree = top_tree_make(view, batch->sort, false);

	for (struct top_line *line = tree.lines; line < tree.lines + tree.count; line++) {
		if (line->row.kind == VIEW_VMM_THREAD)
			continue;
		if (line->branch < BRANCH_HOST || (line->branch == BRANCH_HOST && line->is_child)) {
			print_row(batch, view, kinds[line->row.kind], line);
		} else if (line->branch != BRANCH_HOST && !line->is_child) {
			line->row.who = NOBODY;
			print_row(batch, view, line->label.text, line);
		}
	}
	free(tree.lines);
}

static const char *cgroup_path(const void *view, uint32_t number)
{
	return view_cgroup_path(view, number);
}

static void stall_row(struct table *table, const struct batch *batch, const struct view *view,
		      const struct stall *stall)
{
	struct stall_source source = { batch->input, &view->host, cgroup_path, view };

	if (table_format(table) == OUTPUT_CSV)
		host_cells(table, view);
	stall_cells(table, &source, stall);
}

static void print_stalls(const struct batch *batch, const struct view *view, struct table *table)
{
	for (size_t i = 0; i < view->stall_count; i++) {
		stall_row(table, batch, view, &view->stalls[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		stall_row(table, batch, view, &(struct stall){ NOBODY });
		table_end_header(table);
	}
}

static void cgroup_row(struct table *table, const struct view *view, const struct top_cgroup *line)
{
	if (table_format(table) == OUTPUT_CSV)
		interval_cells(table, view);
	table_text(table, "cgroup", *line->own.path ? line->own.path : NULL);
	table_text(table, "name", top_cgroup_name(line).text);
	table_number(table, "subtree_time", line->subtree_time);
	table_number(table, "time", line->own.time);
	table_share(table, "share", line->own.time, view->sums.total);
	table_number(table, "guest_time", line->own.guest_time);
	number_cell(table, "throttled", line->own.throttled, view->host.flags & PTWHO_HOST_QUOTAS);
}

static void print_cgroups(const struct batch *batch, const struct view *view, struct table *table)
{
	struct top_cgroups cgroups = top_cgroups_make(view);

	for (size_t i = 0; i < cgroups.count; i++) {
		cgroup_row(table, view, &cgroups.lines[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		cgroup_row(table, view, &(struct top_cgroup){});
		table_end_header(table);
	}
	free(cgroups.lines);
}

static void print_json_list(const struct batch *batch, const struct view *view, const char *key,
			    uint32_t needed_flag,
			    void (*print)(const struct batch *, const struct view *,
					  struct table *))
{
	struct table *table;

	if (!(view->host.flags & needed_flag)) {
		json_text(key, NULL);
		return;
	}
	table = table_new(OUTPUT_JSON);
	json_open(key, '[');
	print(batch, view, table);
	json_close(']');
	table_finish(table);
}

static void print_json(const struct batch *batch, const struct view *view)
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
	print_rows(batch, view);
	json_close(']');
	print_json_list(batch, view, "stalls", PTWHO_HOST_EXITS, print_stalls);
	print_json_list(batch, view, "cgroups", PTWHO_HOST_CGROUPS, print_cgroups);
	table_end_row(head);
	table_finish(head);
}

static void batch_show(struct top_display *display, struct view *view, bool is_last)
{
	struct batch *batch = container_of(display, struct batch, display);

	if (table_format(batch->table) == OUTPUT_JSON)
		print_json(batch, view);
	else if (table_format(batch->table) == OUTPUT_TABLE)
		print_text(batch, view);
	else if (batch->page == TOP_STALLS)
		print_stalls(batch, view, batch->table);
	else if (batch->page == TOP_CGROUPS)
		print_cgroups(batch, view, batch->table);
	else
		print_rows(batch, view);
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
				   enum top_page page, enum top_sort sort,
				   enum output_format format)
{
	struct batch *batch = cli_need(malloc(sizeof(*batch)));

	*batch = (struct batch){
		{ batch_show, batch_wait, batch_close },
		input,
		origin,
		page,
		sort,
		table_new(format),
	};
	return &batch->display;
}
