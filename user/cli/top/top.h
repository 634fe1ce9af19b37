/* SPDX-License-Identifier: MIT */
/*
 * The parts of `ptwho top`. A feed (top_feeds.c) makes a view for each interval and hands it to a
 * display (top_screen.c or top_batch.c). Both lay it out with top_tree.h, top_stalls.h and
 * top_cgroups.h.
 */
#ifndef CLI_TOP_TOP_H
#define CLI_TOP_TOP_H

#include "cli/common/input.h"
#include "cli/common/table.h"
#include "cli/top/top_tree.h"
#include "live/live.h"

/* What is listed below the CPUs. Users know these as views. */
enum top_page {
	TOP_TREE,
	TOP_STALLS,
	TOP_CGROUPS,
	TOP_PAGES
};

struct top_display {
	/* Takes ownership of @view's contents. @is_last says that no view will follow. */
	void (*show)(struct top_display *display, struct view *view, bool is_last);
	/* Handles keys for at most @ms, or until @fd is readable. @fd may be -1. */
	void (*wait)(struct top_display *display, int fd, int ms);
	void (*close)(struct top_display *display);
	uint64_t reach;	 /* of the service's flight recorder, in ns; 0 without one */
	bool is_watched; /* a person is looking, so a capture is played at its recorded pace */
	bool paused;
	bool finished;
};

/* @origin says where the views come from. NULL after saying why there can be no screen. */
struct top_display *top_screen_open(const char *origin, enum top_page page, enum top_sort sort);
struct top_display *top_batch_open(const struct input *input, const char *origin,
				   enum top_page page, enum top_sort sort,
				   enum output_format format);

struct top {
	uint64_t interval; /* ns */
	uint64_t count;	   /* of intervals, or 0 for no end */
	uint64_t shown;
	bool needs_cgroups; /* the user has asked for them, and is warned if there are none */
	bool has_warned;
	const struct selection *selection; /* which rows to list */
	struct top_display *display;
};

/* Each runs until the user, the count or the input ends it, and returns the exit status. */
int top_feed_service(struct top *top, int socket, const char *path);
int top_feed_live(struct top *top, struct live *live);
int top_feed_file(struct top *top, struct input *input);

/* Says what an error of service/client.h means. Returns the exit status. */
int top_explain_service(const char *path, int err);

#endif /* CLI_TOP_TOP_H */
