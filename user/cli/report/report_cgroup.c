// SPDX-License-Identifier: MIT
/* report --by cgroup: the host's cgroups as a tree, each with the time of the guests that it runs.
 */
#include <stdio.h>

#include "cli/report/report.h"
#include "util/cgroup_label.h"
#include "util/util.h"

#define MAX_INDENT 32

/* Stands for idle. No cgroup has this number, and 0 stands for one that is not known. */
#define IDLE UINT32_MAX

struct node {
	struct row row; /* of its own threads */
	uint64_t subtree_time;
	uint32_t number;
	bool is_shown;
	struct node *first_child, *next_sibling;
};

static struct node *get_node(struct map *nodes, uint32_t number)
{
	struct node *node = cli_need(map_get(nodes, &number));

	if (!node->row.who.where) {
		*node = (struct node){ { NOBODY, NO_ID }, .number = number };
		node->row.who.where = WHERE_HOST;
		node->row.who.cgroup = number;
	}
	return node;
}

/* The kernel's own figure for a cgroup includes those below it, so each ancestor gets a row too. */
static void add_row(const struct cgroups *cgroups, struct map *nodes, const struct row *row)
{
	uint32_t number = row->who.flags & IDENTITY_IDLE ? IDLE : row->who.cgroup;

	get_node(nodes, number)->row = *row;
	do {
		struct node *node = get_node(nodes, number);

		node->subtree_time += row->time;
		node->is_shown |= !row->is_left_out;
		number = cgroups_parent(cgroups, number);
	} while (number);
}

static int compare_shortest_first(const void *left, const void *right)
{
	const struct node *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->subtree_time != b->subtree_time)
		return a->subtree_time < b->subtree_time ? -1 : 1;
	return a->number > b->number ? -1 : 1;
}

/* Returns the first of those without a parent. Among siblings the longest comes first. */
static struct node *link_nodes(const struct cgroups *cgroups, struct map *nodes)
{
	size_t count;
	struct node **sorted = cli_need(map_sorted(nodes, compare_shortest_first, &count));
	struct node *top = NULL;

	for (size_t i = 0; i < count; i++) {
		uint32_t parent = cgroups_parent(cgroups, sorted[i]->number);
		struct node **first = parent ? &get_node(nodes, parent)->first_child : &top;

		sorted[i]->next_sibling = *first;
		*first = sorted[i];
	}
	free(sorted);
	return top;
}

static void name_cell(struct table *table, const struct node *node, const char *path, int depth)
{
	char text[2 * (size_t)MAX_INDENT + sizeof(struct cgroup_label)];
	struct cgroup_label label = { "unknown" };
	const char *name;

	if (path)
		label = cgroup_label(path);
	name = node->number == IDLE ? "idle" : label.text;
	if (table_format(table) != OUTPUT_TABLE) {
		table_text(table, "name", name);
		return;
	}
	/* The lines above it show the rest. */
	if (depth && strrchr(name, '/'))
		name = strrchr(name, '/') + 1;
	snprintf(text, sizeof(text), "%*s%s", 2 * (int)min_u64(depth, MAX_INDENT), "", name);
	table_text(table, "cgroup", text);
}

static void node_cells(const struct session *session, struct table *table, const struct node *node,
		       int depth)
{
	const struct row *row = &node->row;

	if (session->format != OUTPUT_TABLE)
		session_identity_cells(session, table, &row->who);
	name_cell(table, node, session_cgroup(session, node->number), depth);
	session_time_cell(session, table, "subtree_time", node->subtree_time);
	report_time_cells(session, table, row->time, row->bytes);
	session_time_cell(session, table, "guest_time", row->guest_time);
	table_number(table, "switches", row->switches);
	if (session->format != OUTPUT_TABLE)
		table_number(table, "bytes", row->bytes);
	report_selected_cell(session, table, row);
}

static void print_nodes(const struct session *session, struct table *table, const struct node *node,
			int depth)
{
	for (; node; node = node->next_sibling) {
		if (!node->is_shown)
			continue;
		node_cells(session, table, node, depth);
		table_end_row(table);
		print_nodes(session, table, node->first_child, depth + 1);
	}
}

static void print_cgroups(const struct session *session, const struct report_kind *kind,
			  const struct totals *totals)
{
	const struct cgroups *cgroups = analysis_cgroups(session->analysis);
	struct table *table = report_open(session, kind->name);
	struct map nodes = MAP_OF(uint32_t, struct node);
	const struct row *row;

	map_for_each(&totals->rows, row)
		add_row(cgroups, &nodes, row);
	print_nodes(session, table, link_nodes(cgroups, &nodes), 0);
	if (table_needs_header(table)) {
		node_cells(session, table, &(struct node){ .row.who = NOBODY }, 0);
		table_end_header(table);
	}
	report_close(session, table);
	map_clear(&nodes);
	if (!session->input.selection.cgroups.count)
		session_check_cgroups(session);
}

int report_cgroups(struct session *session, const struct report_kind *kind)
{
	return report_totals(session, kind, print_cgroups);
}
