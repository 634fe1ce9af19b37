/* SPDX-License-Identifier: MIT */
/* The page of `report --html`: what its HTML and its JSON (page_data.c) share. */
#ifndef CLI_REPORT_PAGE_H
#define CLI_REPORT_PAGE_H

#include <stdio.h>

#include "cli/common/page_text.h"
#include "cli/common/session.h"
#include "flow/flow.h"
#include "stats/label.h"
#include "stats/overview.h"
#include "stats/vcpu_lanes.h"

/* With OVERVIEW_SEGMENTS, these keep the page under 5 MB whatever the names are. */
#define PAGE_ROWS	 1200
#define PAGE_LISTED_VMS	 40
#define PAGE_LISTED_ROWS 12 /* in each group */
#define PAGE_STALLS	 30
#define PAGE_OPEN_STALLS 5 /* the others are folded away */

/* A VM, or the host. */
struct group {
	struct label name;
	bool is_vm;
	size_t index;
	uint64_t time;
	size_t row_count;
};

struct page_row {
	const struct row *row;
	const struct group *group;
};

/*
 * The timeline numbers what it draws, its actors: .rows in order, then "others", then each cause of
 * loss.
 */
struct page {
	FILE *out;
	const struct session *session;
	const struct overview *overview;
	const struct vcpu_lanes *lanes;
	const struct flow *flow; /* once decoded; NULL if the input has no branches */
	struct map groups_by_key;
	struct group **groups; /* VMs, longest first; then the host */
	size_t group_count;
	struct page_row *rows; /* the longest PAGE_ROWS, by group */
	size_t row_count;
	uint64_t rows_time; /* of all rows, also those that there is no room for */
};

static inline bool page_lists(const struct group *group)
{
	return !group->is_vm || group->index < PAGE_LISTED_VMS;
}

void page_write_stalls(const struct page *page);
/* The section of the flame graph, with the @script that draws it. */
void page_write_flames(const struct page *page, const char *script);

/* The timeline as JSON, which may stand inside a script element. */
void page_write_data(const struct page *page);

/*
 * Runs the session and writes the page. That of a branch capture has a flame graph, unless
 * @no_calls. Returns 0 or an exit status.
 */
int report_html(struct session *session, const char *path, bool no_calls);

#endif /* CLI_REPORT_PAGE_H */
