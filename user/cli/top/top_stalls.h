/* SPDX-License-Identifier: MIT */
/* The stalls that top has seen lately, and a line for each. */
#ifndef CLI_TOP_TOP_STALLS_H
#define CLI_TOP_TOP_STALLS_H

#include "cli/top/top_text.h"
#include "stats/view.h"

#define TOP_RECENT_MINUTES 10
#define TOP_RECENT_STALLS  200 /* of more, the longest are kept */
#define TOP_LEAST_STALL_MS 1

/* Start from all zeros, and free .stalls afterwards. */
struct top_stalls {
	struct stall *stalls;
	size_t count, capacity;
};

/* Sort them afterwards. */
void top_stalls_add(struct top_stalls *recent, const struct view *view);
/* The longest first, or else the latest. */
void top_stalls_sort(struct top_stalls *recent, bool by_length);

/* These two take the text of the first column, which says when the stall began. */
struct top_text top_format_stall_columns(const char *when, int width);
struct top_text top_format_stall(const struct stall *stall, const char *when, int width);

struct top_text top_describe_stall(const struct stall *stall);

#endif /* CLI_TOP_TOP_STALLS_H */
