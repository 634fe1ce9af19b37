// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>

#include "cli/common/cli.h"
#include "cli/top/top_tree.h"
#include "record/names.h"
#include "util/util.h"

enum column {
	SHARE,
	CPU,
	HOST,
	SWITCHES,
	EXITS,
	STEAL,
	COLUMNS
};

static const struct {
	const char *title;
	int width;
	enum top_sort sort; /* TOP_SORTS if it cannot be sorted by */
} columns[COLUMNS] = {
	[SHARE] = { "SHARE%", 6, TOP_BY_SHARE },
	[CPU] = { "CPU%", 7, TOP_SORTS },
	[HOST] = { "HOST%", 6, TOP_SORTS },
	[SWITCHES] = { "SWITCHES/s", 10, TOP_BY_SWITCHES },
	[EXITS] = { "EXITS/s", 8, TOP_BY_EXITS },
	[STEAL] = { "STEAL%", 7, TOP_BY_STEAL },
};

struct order {
	enum top_sort sort;
	bool reversed;
};

const char *top_sort_name(enum top_sort sort)
{
	static const char *const names[] = { "share", "switches", "exits", "steal", "name" };

	return names[sort];
}

static struct top_line *add_line(struct top_tree *tree, uint64_t branch, bool is_child,
				 const char *label)
{
	struct top_line *line = &tree->lines[tree->count++];

	*line = (struct top_line){ .branch = branch, .is_child = is_child };
	line->row.kind = VIEW_HOST_PROCESS;
	snprintf(line->label.text, LABEL_BYTES, "%s", label);
	return line;
}

static void add_row(struct top_tree *tree, const struct view_row *row)
{
	struct identity who = row->who;
	struct label label;

	if (row->kind == VIEW_VMM_THREAD)
		return;
	if (row->kind == VIEW_VM) {
		label = label_vm(&who);
	} else if (row->kind == VIEW_VCPU && !who.vm_id) {
		return; /* without sideband, this would only repeat its VM's line */
	} else if (row->kind == VIEW_VCPU) {
		snprintf(label.text, LABEL_BYTES, "vCPU %d", who.vcpu);
	} else {
		who.vm_id = 0; /* label a VMM by its process's name, not by its VM's */
		label = label_process(&who);
	}
	add_line(tree, row->kind == VIEW_HOST_PROCESS ? BRANCH_HOST : vm_key(&row->who),
		 row->kind != VIEW_VM, label.text)
		->row = *row;
}

static void add_lines(struct top_tree *tree, const struct view *view)
{
	struct top_line *host = add_line(tree, BRANCH_HOST, false, "host");
	struct top_line *idle = add_line(tree, BRANCH_IDLE, false, "idle");
	struct top_line *lost = add_line(tree, BRANCH_LOST, false, "unattributed");

	for (size_t i = 0; i < view->row_count; i++) {
		const struct view_row *row = &view->rows[i];
		bool on_host = row->kind == VIEW_HOST_PROCESS;
		struct top_line *sum = on_host && row->who.flags & IDENTITY_IDLE ? idle : host;

		if (on_host) {
			sum->row.time += row->time;
			sum->row.switches += row->switches;
		}
		if (sum != idle)
			add_row(tree, row);
	}
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		uint64_t time = view->sums.lost[cause];

		if (time)
			add_line(tree, BRANCH_LOST, true, gap_cause_name(cause))->row.time = time;
		lost->row.time += time;
	}
}

static int compare_numbers(uint64_t a, uint64_t b)
{
	return a < b ? -1 : a > b;
}

static int compare_siblings(const struct top_line *a, const struct top_line *b,
			    const struct order *order)
{
	const struct view_row *x = &a->row, *y = &b->row;
	int by_name = strverscmp(a->label.text, b->label.text);
	const int results[TOP_SORTS] = {
		[TOP_BY_SHARE] = compare_numbers(y->time, x->time),
		[TOP_BY_SWITCHES] = compare_numbers(y->switches, x->switches),
		[TOP_BY_EXITS] = compare_numbers(y->exits, x->exits),
		[TOP_BY_STEAL] = compare_numbers(y->steal, x->steal),
		[TOP_BY_NAME] = by_name,
	};
	int result = results[order->sort] ?: results[TOP_BY_SHARE] ?: by_name;

	return order->reversed ? -result : result;
}

/* Brings each branch together: its own line, its vCPUs, and then its processes. */
static int compare_lines(const void *left, const void *right, void *order)
{
	const struct top_line *a = left, *b = right;

	if (a->branch != b->branch)
		return compare_numbers(a->branch, b->branch);
	if (a->is_child != b->is_child)
		return compare_numbers(a->is_child, b->is_child);
	if (a->row.kind != b->row.kind)
		return compare_numbers(a->row.kind, b->row.kind);
	return compare_siblings(a, b, order);
}

static uint64_t rank_of(const struct top_line *branch)
{
	return branch->branch == BRANCH_IDLE || branch->branch == BRANCH_LOST ? branch->branch : 0;
}

static int compare_branches(const void *left, const void *right, void *order)
{
	const struct top_line *const *a = left, *const *b = right;

	return compare_numbers(rank_of(*a), rank_of(*b)) ?: compare_siblings(*a, *b, order);
}

struct top_tree top_tree_make(const struct view *view, enum top_sort sort, bool reversed)
{
	size_t room = view->row_count + PTWHO_GAP_CAUSES + 3, count = 0;
	struct top_tree all = { cli_need(calloc(room, sizeof(struct top_line))) };
	struct top_tree tree = { cli_need(calloc(room, sizeof(struct top_line))) };
	struct top_line **branches = cli_need(calloc(room, sizeof(void *)));
	struct order order = { sort, reversed };

	add_lines(&all, view);
	qsort_r(all.lines, all.count, sizeof(*all.lines), compare_lines, &order);
	for (size_t i = 0; i < all.count; i++) {
		if (count && branches[count - 1]->branch == all.lines[i].branch)
			branches[count - 1]->children++;
		else
			branches[count++] = &all.lines[i];
	}
	qsort_r(branches, count, sizeof(void *), compare_branches, &order);
	for (size_t i = 0; i < count; i++) {
		size_t lines = 1 + branches[i]->children;

		memcpy(tree.lines + tree.count, branches[i], lines * sizeof(*tree.lines));
		tree.count += lines;
	}
	free(branches);
	free(all.lines);
	return tree;
}

static double length_in_ns(const struct view *view)
{
	double length = (double)(view->sums.end - view->sums.start);

	if (view->host.flags & PTWHO_HOST_HAS_CLOCK || !view->host.tsc_khz)
		return length;
	return length * NSEC_PER_MSEC / view->host.tsc_khz;
}

static double per_second(const struct view *view, uint64_t count)
{
	double ns = length_in_ns(view);

	return ns ? (double)count * NSEC_PER_SEC / ns : 0;
}

static struct short_text format_rate(const struct view *view, uint64_t count)
{
	double rate = per_second(view, count);
	struct short_text out;

	snprintf(out.text, sizeof(out.text), rate && rate < 9.95 ? "%.1f" : "%.0f", rate);
	return out;
}

static struct short_text format_percent(uint64_t part, uint64_t whole)
{
	struct short_text out;

	snprintf(out.text, sizeof(out.text), "%.1f",
		 whole ? 100.0 * (double)part / (double)whole : 0);
	return out;
}

static struct top_text clean(const char *text)
{
	struct top_text out;

	text_clean(out.text, sizeof(out.text), text, strlen(text), true);
	return out;
}

struct top_text top_format_title(const struct view *view, const char *date, const char *origin,
				 uint64_t reach)
{
	const struct ptwho_host *host = &view->host;
	struct top_text out;

	snprintf(out.text, sizeof(out.text), "%s  %s  %.*s%s(%s)%s%s", *date ? date : "no date",
		 format_duration((uint64_t)length_in_ns(view)).text, (int)sizeof(host->name),
		 host->name, *host->name ? " " : "", origin, reach ? "  recorder " : "",
		 reach ? format_duration(reach).text : "");
	return clean(out.text);
}

struct top_text top_format_summary(const struct view *view)
{
	uint64_t total = view->sums.total;
	struct view_cpu sum = {};
	struct top_text out;

	for (size_t i = 0; i < view->cpu_count; i++) {
		sum.guest += view->cpus[i].guest;
		sum.host += view->cpus[i].host;
		sum.idle += view->cpus[i].idle;
		sum.lost += view->cpus[i].lost;
	}
	snprintf(out.text, sizeof(out.text),
		 "%c guest %s%%  %c host %s%%  %c unattributed %s%%  idle %s%%  %s/s", BAR_GUEST,
		 format_percent(sum.guest, total).text, BAR_HOST,
		 format_percent(sum.host, total).text, BAR_LOST,
		 format_percent(sum.lost, total).text, format_percent(sum.idle, total).text,
		 format_size((uint64_t)per_second(view, view->sums.bytes)).text);
	return out;
}

static struct top_text join_cells(const struct short_text cells[COLUMNS], enum top_sort only,
				  const char *indent, const char *mark, const char *name)
{
	struct top_text out;
	int length = 0;

	for (enum column i = 0; i < COLUMNS; i++) {
		if (only == TOP_ALL_COLUMNS || i == SHARE || columns[i].sort == only)
			length += snprintf(out.text + length, sizeof(out.text) - length, "%*s ",
					   columns[i].width, cells[i].text);
	}
	snprintf(out.text + length, sizeof(out.text) - length, " %s%s%s", indent, mark, name);
	return clean(out.text);
}

struct top_text top_format_columns(enum top_sort only)
{
	struct short_text cells[COLUMNS];

	for (enum column i = 0; i < COLUMNS; i++)
		snprintf(cells[i].text, sizeof(cells[i].text), "%s", columns[i].title);
	return join_cells(cells, only, "", "", "NAME");
}

struct top_text top_format_line(const struct view *view, const struct top_line *line,
				enum top_sort only, const char *mark)
{
	const struct view_row *row = &line->row;
	uint64_t length = view->sums.end - view->sums.start;
	struct short_text cells[COLUMNS] = {};

	cells[SHARE] = format_percent(row->time, view->sums.total);
	cells[CPU] = format_percent(row->time, length);
	if (line->branch != BRANCH_LOST)
		cells[SWITCHES] = format_rate(view, row->switches);
	if (row->kind == VIEW_VM || row->kind == VIEW_VCPU) {
		cells[HOST] = cells[EXITS] = cells[STEAL] = (struct short_text){ "-" };
		if (row->who.vm_id)
			cells[HOST] = format_percent(row->host_time, length);
		if (row->who.vm_id && view->host.flags & PTWHO_HOST_EXITS) {
			cells[EXITS] = format_rate(view, row->exits);
			cells[STEAL] = format_percent(row->steal, length);
		}
	}
	return join_cells(cells, only, line->is_child ? "  " : "", mark, line->label.text);
}

static unsigned int scale(const struct view_cpu *cpu, uint64_t part, unsigned int to)
{
	uint64_t whole = cpu->guest + cpu->host + cpu->idle + cpu->lost;

	return whole ? min_u64(((__uint128_t)part * to + whole / 2) / whole, to) : 0;
}

unsigned int top_busy_percent(const struct view_cpu *cpu)
{
	return scale(cpu, cpu->guest + cpu->host, 100);
}

/* Each part's end is rounded, not its length, so that the errors do not add up. */
struct top_text top_format_bar(const struct view_cpu *cpu, int width)
{
	struct top_text out = {};

	memset(out.text, ' ', width);
	memset(out.text, BAR_LOST, scale(cpu, cpu->guest + cpu->host + cpu->lost, width));
	memset(out.text, BAR_HOST, scale(cpu, cpu->guest + cpu->host, width));
	memset(out.text, BAR_GUEST, scale(cpu, cpu->guest, width));
	return out;
}
