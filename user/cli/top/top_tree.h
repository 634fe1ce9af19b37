/* SPDX-License-Identifier: MIT */
/* A view as people see it: a heading, a bar for each CPU, and a sorted tree. */
#ifndef CLI_TOP_TOP_TREE_H
#define CLI_TOP_TOP_TREE_H

#include "cli/top/top_text.h"
#include "stats/view.h"

/* In the order of the columns. */
enum top_sort {
	TOP_BY_SHARE,
	TOP_BY_COST,
	TOP_BY_SWITCHES,
	TOP_BY_EXITS,
	TOP_BY_STEAL,
	TOP_BY_THROTTLED,
	TOP_BY_STALL,
	TOP_BY_NAME,
	TOP_SORTS
};

const char *top_sort_name(enum top_sort sort);

#define BAR_GUEST '#'
#define BAR_HOST  '|'
#define BAR_LOST  '?'

/* The branches that are no VM. A VM's is its vm_key(). */
#define BRANCH_HOST (UINT64_MAX - 3)
#define BRANCH_IDLE (UINT64_MAX - 2)
#define BRANCH_LOST (UINT64_MAX - 1)

struct top_line {
	struct view_row row; /* .who is not set in the lines that sum others */
	struct label label;
	uint64_t branch;
	bool is_child;
	bool is_note;	 /* it follows a VM's own line, and names its chief holder */
	size_t children; /* the lines that follow a branch's own */
};

struct top_tree {
	struct top_line *lines;
	size_t count;
};

/* Free .lines afterwards. */
struct top_tree top_tree_make(const struct view *view, enum top_sort sort, bool reversed);

/* @date is of the interval's end, or "" if there is no wall clock. */
struct top_text top_format_title(const struct view *view, const char *date, const char *origin,
				 uint64_t reach);
struct top_text top_format_summary(const struct view *view);

/* A narrow screen has fewer columns, but always the one that it is sorted by. */
struct top_layout {
	int width;
	enum top_sort sort;
};

struct top_text top_format_columns(struct top_layout layout);
/* @mark stands before the name. */
struct top_text top_format_line(const struct view *view, const struct top_line *line,
				struct top_layout layout, const char *mark);

/* Whether a copy with .is_note should follow the line, since its holder does not fit in it. */
bool top_needs_note(const struct top_line *line, int width);

/* Exactly @width characters of BAR_* and spaces, for a @width up to 200. */
struct top_text top_format_bar(const struct view_cpu *cpu, int width);
unsigned int top_busy_percent(const struct view_cpu *cpu);

#endif /* CLI_TOP_TOP_TREE_H */
