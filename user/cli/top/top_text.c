// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>

#include "cli/top/top_text.h"
#include "stats/label.h"

#define ELLIPSIS ".."

/* With less room than this, an ellipsis would leave nothing to read. */
#define LEAST_CUT_WIDTH 8

struct top_text top_clean(const char *text)
{
	struct top_text out;

	text_clean(out.text, sizeof(out.text), text, strlen(text), true);
	return out;
}

/* The first place at or after @at where a UTF-8 character may begin. */
static const char *character_at(const char *at)
{
	while ((*at & 0xc0) == 0x80)
		at++;
	return at;
}

static void cut_middle(char *text, int width)
{
	int whole = (int)text_width(text), head = width / 4;
	const char *cut = text, *tail;

	while (whole - (int)text_width(character_at(cut + 1)) <= head)
		cut = character_at(cut + 1);
	head = whole - (int)text_width(cut);
	tail = cut;
	while (head + (int)(strlen(ELLIPSIS) + text_width(tail)) > width)
		tail = character_at(tail + 1);
	text += cut - text;
	memmove(text + strlen(ELLIPSIS), tail, strlen(tail) + 1);
	memcpy(text, ELLIPSIS, sizeof(ELLIPSIS) - 1);
}

/* The mark of a row that includes idle shrinks to its "+" before the name loses anything. */
static void cut_mark(char *text)
{
	char *mark = strstr(text, " +" MIXED_WITH);

	if (mark && !mark[strlen(" +" MIXED_WITH)])
		mark[strlen(" +")] = '\0';
}

void top_add_name(struct top_text *line, const char *name, int width, bool cuts)
{
	struct top_text shown = top_clean(name);
	size_t used = strlen(line->text);
	int padding;

	if (cuts && width >= LEAST_CUT_WIDTH && (int)text_width(shown.text) > width) {
		cut_mark(shown.text);
		if ((int)text_width(shown.text) > width)
			cut_middle(shown.text, width);
	}
	padding = width - (int)text_width(shown.text);
	text_clean(line->text + used, sizeof(line->text) - used, shown.text, sizeof(shown.text),
		   true);
	used = strlen(line->text);
	snprintf(line->text + used, sizeof(line->text) - used, "%*s", padding > 0 ? padding : 0,
		 "");
}

void top_end_with(struct top_text *line, const char *name, int screen_width)
{
	size_t length;

	top_add_name(line, name, screen_width - (int)text_width(line->text), true);
	for (length = strlen(line->text); length && line->text[length - 1] == ' '; length--)
		line->text[length - 1] = '\0';
}

struct label top_label_holder(const struct identity *who)
{
	if (who->where == WHERE_GUEST && who->vcpu == NO_ID)
		return label_vm(who);
	return label_holder(who);
}

struct short_text top_percent(uint64_t part, uint64_t whole)
{
	struct short_text out;

	snprintf(out.text, sizeof(out.text), "%.1f",
		 whole ? 100.0 * (double)part / (double)whole : 0);
	return out;
}
