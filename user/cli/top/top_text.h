/* SPDX-License-Identifier: MIT */
/* The pieces that top's lines are made of. */
#ifndef CLI_TOP_TOP_TEXT_H
#define CLI_TOP_TOP_TEXT_H

#include "stats/label.h"
#include "util/text.h"

/* In place of a screen's width, for batches: all columns, and no name is cut. */
#define TOP_ANY_WIDTH 0

/* Clean text, without the line's end. */
struct top_text {
	char text[2 * TEXT_CLEAN_BYTES(LABEL_BYTES) + 200];
};

struct top_text top_clean(const char *text);

/*
 * Adds @name to @line, cleaned and padded to @width columns. With @cuts, a longer name loses its
 * middle, since what tells two names apart is mostly at the end: a number, an id or a pid.
 */
void top_add_name(struct top_text *line, const char *name, int width, bool cuts);
/* The last of a line, which gets what is left of @screen_width. */
void top_end_with(struct top_text *line, const char *name, int screen_width);

/* As label_holder(), but a view's holder that is a whole VM reads as that VM's line does. */
struct label top_label_holder(const struct identity *who);

struct short_text top_percent(uint64_t part, uint64_t whole);

#endif /* CLI_TOP_TOP_TEXT_H */
