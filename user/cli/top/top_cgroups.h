/* SPDX-License-Identifier: MIT */
/* A view's cgroups as a tree, in which each also has the time of those below it. */
#ifndef CLI_TOP_TOP_CGROUPS_H
#define CLI_TOP_TOP_CGROUPS_H

#include "cli/top/top_text.h"
#include "stats/view.h"
#include "util/cgroup_label.h"

struct top_cgroup {
	struct view_cgroup own;
	uint64_t subtree_time;
	int depth;
};

/* Each is followed by those below it, the longest first. */
struct top_cgroups {
	struct top_cgroup *lines;
	size_t count;
};

/* Free .lines afterwards. */
struct top_cgroups top_cgroups_make(const struct view *view);

/* As cgroup_label(), or "unknown". */
struct cgroup_label top_cgroup_name(const struct top_cgroup *cgroup);

struct top_text top_format_cgroup_columns(void);
struct top_text top_format_cgroup(const struct view *view, const struct top_cgroup *cgroup,
				  int width);

#endif /* CLI_TOP_TOP_CGROUPS_H */
