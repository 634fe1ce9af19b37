// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>

#include "cli/common/cli.h"
#include "cli/common/host_limits.h"
#include "cli/top/top_tree.h"
#include "record/host_time.h"
#include "record/names.h"
#include "util/util.h"

/* The least widths of a screen for the chief columns, for all figures, and for the holders too. */
#define PLAIN_SCREEN  72
#define WIDE_SCREEN   112
#define WIDEST_SCREEN 150

#define BATCH_NAME_WIDTH 32
#define NOTE_INDENT	 16

enum column {
	SHARE,
	CPU,
	HOST,
	VMM,
	COST,
	SWITCHES,
	EXITS,
	STEAL,
	THROTTLED,
	STALL,
	COLUMNS
};

static const struct {
	const char *title;
	int width;
	enum top_sort sort; /* TOP_SORTS if it cannot be sorted by */
	int least_screen;
} columns[COLUMNS] = {
	[SHARE] = { "SHARE%", 6, TOP_BY_SHARE, 0 },
	[CPU] = { "CPU%", 7, TOP_SORTS, PLAIN_SCREEN },
	[HOST] = { "HOST%", 6, TOP_SORTS, WIDE_SCREEN },
	[VMM] = { "VMM%", 6, TOP_SORTS, WIDE_SCREEN },
	[COST] = { "COST%", 7, TOP_BY_COST, PLAIN_SCREEN },
	[SWITCHES] = { "SWITCHES/s", 10, TOP_BY_SWITCHES, WIDE_SCREEN },
	[EXITS] = { "EXITS/s", 8, TOP_BY_EXITS, WIDE_SCREEN },
	[STEAL] = { "STEAL%", 7, TOP_BY_STEAL, PLAIN_SCREEN },
	[THROTTLED] = { "THROT%", 7, TOP_BY_THROTTLED, PLAIN_SCREEN },
	[STALL] = { "STALL", 9, TOP_BY_STALL, PLAIN_SCREEN },
};

struct order {
	enum top_sort sort;
	bool reversed;
};

const char *top_sort_name(enum top_sort sort)
{
	static const char *const names[TOP_SORTS] = { "share", "cost",	    "switches", "exits",
						      "steal", "throttled", "stall",	"name" };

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

	if (row->kind == VIEW_VM) {
		label = label_vm(&who);
	} else if (row->kind == VIEW_VCPU && !who.vm_id) {
		return; /* without sideband, this would only repeat its VM's line */
	} else if (row->kind == VIEW_VCPU) {
		snprintf(label.text, LABEL_BYTES, "vCPU %d", who.vcpu);
	} else if (row->kind == VIEW_VMM_THREAD) {
		label = label_process(&who);
	} else {
		who.vm_id = 0; /* label a VMM by its process's name, not by its VM's */
		label = label_process_with_doubts(&who);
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

	/* Not the sum of its rows, since a selection leaves some out. */
	host->row.switches = view->sums.host_switches;
	for (size_t i = 0; i < view->cpu_count; i++)
		host->row.time += view->cpus[i].host;
	for (size_t i = 0; i < view->row_count; i++) {
		const struct view_row *row = &view->rows[i];

		if (row->kind == VIEW_HOST_PROCESS && row->who.flags & IDENTITY_IDLE) {
			idle->row.time += row->time;
			idle->row.switches += row->switches;
		} else {
			add_row(tree, row);
		}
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

static uint64_t cost_of(const struct view_row *row)
{
	return row->time + row->host_time + row->vmm_time;
}

static int compare_siblings(const struct top_line *a, const struct top_line *b,
			    const struct order *order)
{
	const struct view_row *x = &a->row, *y = &b->row;
	int by_name = strverscmp(a->label.text, b->label.text);
	const int results[TOP_SORTS] = {
		[TOP_BY_SHARE] = compare_numbers(y->time, x->time),
		[TOP_BY_COST] = compare_numbers(cost_of(y), cost_of(x)),
		[TOP_BY_SWITCHES] = compare_numbers(y->switches, x->switches),
		[TOP_BY_EXITS] = compare_numbers(y->exits, x->exits),
		[TOP_BY_STEAL] = compare_numbers(y->steal, x->steal),
		[TOP_BY_THROTTLED] = compare_numbers(y->throttled, x->throttled),
		[TOP_BY_STALL] = compare_numbers(y->worst_stall, x->worst_stall),
		[TOP_BY_NAME] = by_name,
	};
	int result = results[order->sort] ?: results[TOP_BY_SHARE] ?: by_name;

	return order->reversed ? -result : result;
}

/* Brings each branch together: its own line, its vCPUs, its processes, its VMM's threads. */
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

struct top_text top_format_title(const struct view *view, const char *date, const char *origin,
				 uint64_t reach)
{
	const struct ptwho_host *host = &view->host;
	struct top_text out;

	snprintf(out.text, sizeof(out.text), "%s  %s  %.*s%s(%s)%s%s", *date ? date : "no date",
		 format_duration((uint64_t)length_in_ns(view)).text, (int)sizeof(host->name),
		 host->name, *host->name ? " " : "", origin, reach ? "  recorder " : "",
		 reach ? format_duration(reach).text : "");
	return top_clean(out.text);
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
		 top_percent(sum.guest, total).text, BAR_HOST, top_percent(sum.host, total).text,
		 BAR_LOST, top_percent(sum.lost, total).text, top_percent(sum.idle, total).text,
		 format_size((uint64_t)per_second(view, view->sums.bytes)).text);
	return out;
}

static bool is_at_least(struct top_layout layout, int width)
{
	return layout.width == TOP_ANY_WIDTH || layout.width >= width;
}

static struct top_text join_cells(const struct short_text cells[COLUMNS], struct top_layout layout,
				  const char *indent, const char *mark, const char *name,
				  const char *holder)
{
	struct top_text out;
	int length = 0, name_width = BATCH_NAME_WIDTH;

	for (enum column i = 0; i < COLUMNS; i++) {
		if (is_at_least(layout, columns[i].least_screen) || columns[i].sort == layout.sort)
			length += snprintf(out.text + length, sizeof(out.text) - length, "%*s ",
					   columns[i].width, cells[i].text);
	}
	if (layout.width != TOP_ANY_WIDTH)
		name_width = (layout.width - length) * 4 / 9;
	snprintf(out.text + length, sizeof(out.text) - length, " %s%s", indent, mark);
	if (!*holder || !is_at_least(layout, WIDEST_SCREEN)) {
		top_end_with(&out, name, layout.width);
		return out;
	}
	top_add_name(&out, name, name_width - (int)(strlen(indent) + strlen(mark)), layout.width);
	top_add_name(&out, "", 2, false);
	top_end_with(&out, holder, layout.width);
	return out;
}

struct top_text top_format_columns(struct top_layout layout)
{
	struct short_text cells[COLUMNS];

	for (enum column i = 0; i < COLUMNS; i++)
		snprintf(cells[i].text, sizeof(cells[i].text), "%s", columns[i].title);
	return join_cells(cells, layout, "", "", "NAME", "HELD BY");
}

/* The largest cause of a VM's or a vCPU's steal and its part of that, or "" if there is no steal.
 */
static struct top_text chief_cause(const struct view *view, const struct view_row *row)
{
	const struct view_hold *chief = NULL, *holds;
	struct top_text out = { "" };
	struct label label;
	size_t count;

	if (!row->steal)
		return out;
	holds = view_holds_of(view, row, &count);
	for (size_t i = 0; i < count; i++) {
		if (!chief || holds[i].time > chief->time)
			chief = &holds[i];
	}
	if (!chief)
		return out;
	if (chief->quota)
		label = label_quota(view_cgroup_path(view, chief->quota));
	else
		label = top_label_holder(&chief->holder);
	snprintf(out.text, sizeof(out.text), "%s%s, %.0f%%", label.text,
		 why_no_quotas(&view->host) && !chief->quota ? " or a quota" : "",
		 100.0 * (double)min_u64(chief->time, row->steal) / (double)row->steal);
	return out;
}

bool top_needs_note(const struct top_line *line, int width)
{
	return width < WIDEST_SCREEN && line->row.kind == VIEW_VM && line->row.steal;
}

static struct top_text format_note(const struct view *view, const struct top_line *line, int width)
{
	struct top_text out;

	snprintf(out.text, sizeof(out.text), "%*sheld by ", width < PLAIN_SCREEN ? 2 : NOTE_INDENT,
		 "");
	top_end_with(&out, chief_cause(view, &line->row).text, width);
	return out;
}

static void fill_vm_cells(const struct view *view, const struct view_row *row,
			  struct short_text cells[COLUMNS])
{
	static const struct short_text unknown = { "-" };
	uint64_t length = view->sums.end - view->sums.start;

	cells[HOST] = cells[COST] = cells[EXITS] = unknown;
	cells[STEAL] = cells[THROTTLED] = cells[STALL] = unknown;
	if (row->kind == VIEW_VM)
		cells[VMM] = row->who.vm_id ? top_percent(row->vmm_time, length) : unknown;
	if (!row->who.vm_id)
		return;
	cells[HOST] = top_percent(row->host_time, length);
	cells[COST] = top_percent(cost_of(row), length);
	if (!(view->host.flags & PTWHO_HOST_EXITS))
		return;
	cells[EXITS] = format_rate(view, row->exits);
	cells[STEAL] = top_percent(row->steal, length);
	cells[STALL] = (struct short_text){};
	if (row->worst_stall)
		cells[STALL] = format_duration(host_time_to_ns(&view->host, row->worst_stall));
	if (view->host.flags & PTWHO_HOST_QUOTAS)
		cells[THROTTLED] = top_percent(row->throttled, length);
}

struct top_text top_format_line(const struct view *view, const struct top_line *line,
				struct top_layout layout, const char *mark)
{
	const struct view_row *row = &line->row;
	uint64_t length = view->sums.end - view->sums.start;
	struct short_text cells[COLUMNS] = {};

	if (line->is_note)
		return format_note(view, line, layout.width);
	/* Its share is in its process's line under the host, so that the shares still add up. */
	if (row->kind == VIEW_VMM_THREAD) {
		cells[VMM] = cells[COST] = top_percent(row->time, length);
	} else {
		cells[SHARE] = top_percent(row->time, view->sums.total);
		cells[CPU] = top_percent(row->time, length);
		if (line->branch != BRANCH_LOST)
			cells[SWITCHES] = format_rate(view, row->switches);
	}
	if (row->kind == VIEW_VM || row->kind == VIEW_VCPU)
		fill_vm_cells(view, row, cells);
	return join_cells(cells, layout, line->is_child ? "  " : "", mark, line->label.text,
			  chief_cause(view, row).text);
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
