// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "cli/common/cli.h"
#include "cli/top/top_cgroups.h"
#include "util/map.h"
#include "util/util.h"

#define CELLS	   "%6s %7s %7s %7s %6s  %*s"
#define MAX_INDENT 8

struct path {
	char text[CGROUP_PATH_BYTES];
};

struct node {
	struct top_cgroup line;
	bool is_shown;
	struct node *parent, *first_child, *next_sibling;
};

/* A view has paths and no parents, and its numbers for one path may differ. */
static struct node *get_node(struct map *nodes, const char *path, size_t length)
{
	struct path key = {};
	struct node *node;

	memcpy(key.text, path, length);
	node = cli_need(map_get(nodes, &key));
	memcpy(node->line.own.path, key.text, length);
	if (length > 1 && !node->parent) {
		const char *last = strrchr(key.text, '/');

		node->parent = get_node(nodes, path, last ? max_u64(last - key.text, 1) : 0);
		node->line.depth = node->parent->line.depth + 1;
	}
	return node;
}

static void add_cgroup(struct map *nodes, const struct view_cgroup *cgroup)
{
	struct node *node = get_node(nodes, cgroup->path, strlen(cgroup->path));

	node->line.own.time += cgroup->time;
	node->line.own.guest_time += cgroup->guest_time;
	node->line.own.throttled += cgroup->throttled;
	for (; node; node = node->parent) {
		node->line.subtree_time += cgroup->time;
		node->is_shown |= !cgroup->is_left_out;
	}
}

static int compare_last_first(const void *left, const void *right)
{
	const struct node *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->line.subtree_time != b->line.subtree_time)
		return a->line.subtree_time < b->line.subtree_time ? -1 : 1;
	return strcmp(b->line.own.path, a->line.own.path);
}

static void list_nodes(struct top_cgroups *tree, const struct node *node)
{
	for (; node; node = node->next_sibling) {
		if (!node->is_shown)
			continue;
		tree->lines[tree->count++] = node->line;
		list_nodes(tree, node->first_child);
	}
}

struct top_cgroups top_cgroups_make(const struct view *view)
{
	struct map nodes = MAP_OF(struct path, struct node);
	struct node **sorted, *top = NULL;
	struct top_cgroups tree = {};
	size_t count;

	if (!(view->host.flags & PTWHO_HOST_CGROUPS))
		return tree;
	for (size_t i = 0; i < view->cgroup_count; i++) {
		if (view->cgroups[i].time || view->cgroups[i].throttled)
			add_cgroup(&nodes, &view->cgroups[i]);
	}
	sorted = cli_need(map_sorted(&nodes, compare_last_first, &count));
	for (size_t i = 0; i < count; i++) {
		struct node **first = sorted[i]->parent ? &sorted[i]->parent->first_child : &top;

		sorted[i]->next_sibling = *first;
		*first = sorted[i];
	}
	tree.lines = cli_need(calloc(count + 1, sizeof(*tree.lines)));
	list_nodes(&tree, top);
	free(sorted);
	map_clear(&nodes);
	return tree;
}

struct cgroup_label top_cgroup_name(const struct top_cgroup *cgroup)
{
	if (!*cgroup->own.path)
		return (struct cgroup_label){ "unknown" };
	return cgroup_label(cgroup->own.path);
}

struct top_text top_format_cgroup_columns(void)
{
	struct top_text out;

	snprintf(out.text, sizeof(out.text), CELLS, "SHARE%", "CPU%", "OWN%", "GUEST%", "THROT%", 0,
		 "CGROUP");
	return out;
}

struct top_text top_format_cgroup(const struct view *view, const struct top_cgroup *cgroup,
				  int width)
{
	uint64_t length = view->sums.end - view->sums.start;
	struct cgroup_label label = top_cgroup_name(cgroup);
	const char *last = strrchr(label.text, '/');
	struct top_text out;

	snprintf(out.text, sizeof(out.text), CELLS,
		 top_percent(cgroup->subtree_time, view->sums.total).text,
		 top_percent(cgroup->subtree_time, length).text,
		 top_percent(cgroup->own.time, length).text,
		 top_percent(cgroup->own.guest_time, length).text,
		 view->host.flags & PTWHO_HOST_QUOTAS ?
			 top_percent(cgroup->own.throttled, length).text :
			 "-",
		 2 * (int)min_u64(cgroup->depth, MAX_INDENT), "");
	/* The lines above it show the rest of its label. */
	top_end_with(&out, cgroup->depth && last ? last + 1 : label.text, width);
	return out;
}
