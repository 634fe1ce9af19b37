// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <string.h>

#include "cli/common/cli.h"
#include "cli/common/ini_file.h"

#define MAX_FILE_BYTES (4 << 20)
#define MAX_LINE_BYTES 199 /* what inih's buffer holds */
#define MAX_REFUSALS   10
#define BOM	       "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

struct ini_file {
	const char *path;
	ini_taker *take;
	void *context;
	char heading[MAX_LINE_BYTES + 1]; /* the latest "[section]" */
	unsigned int line, refusals;
};

static void refuse(struct ini_file *ini, const char *problem)
{
	cli_error("%s:%u: %s", ini->path, ini->line, problem);
	ini->refusals++;
}

/* Strips a # comment and quotes from a value. inih has already removed a ; comment. */
static char *bare_value(char *value)
{
	char *end = *value && strchr("\"'", *value) ? strchr(value + 1, *value) : NULL;

	if (end && strchr("#", end[1 + strspn(end + 1, " \t")])) {
		*end = '\0';
		return value + 1;
	}
	for (end = value; *end && !(*end == '#' && (end == value || isblank(end[-1]))); end++)
		;
	while (end > value && isblank(end[-1]))
		end--;
	*end = '\0';
	return value;
}

static int take_setting(void *context, const char *section, const char *name, const char *value)
{
	struct ini_file *ini = context;
	char *copy = cli_need(strdup(value));
	struct ini_setting setting = { section, name, bare_value(copy), ini->line };

	/*
	 * A no-break space is invisible, so any other message would show a line that looks right.
	 */
	if (strstr(name, NO_BREAK_SPACE) || strstr(setting.value, NO_BREAK_SPACE))
		refuse(ini, "there is a no-break space, as in text from a web page; type a space");
	else
		ini->take(ini->context, &setting);
	free(copy);
	return 1;
}

/*
 * inih gets each line by itself, under its section's heading. Given the whole file, it would join
 * an indented line to the one before, tell no setting's line, and treat a long comment differently
 * from one release to the next. Only Debian's build has switches for such things.
 */
static void take_line(struct ini_file *ini, const char *line)
{
	char text[sizeof(ini->heading) + 1 + MAX_LINE_BYTES];

	line += strspn(line, " \t");
	if (strchr("#;", *line))
		return;
	if (strlen(line) > MAX_LINE_BYTES) {
		refuse(ini, "the line is longer than 199 bytes; shorten it");
		return;
	}
	snprintf(text, sizeof(text), "%s\n%s", ini->heading, line);
	if (ini_parse_string(text, take_setting, ini))
		refuse(ini, "expected [section], name = value, or a comment after #");
	else if (*line == '[')
		snprintf(ini->heading, sizeof(ini->heading), "%.*s]", (int)strcspn(line, "]"),
			 line);
}

/* A line ends in LF, CRLF or CR. There is a NUL at @end. */
static void take_lines(struct ini_file *ini, char *line, const char *end)
{
	for (; line < end && ini->refusals < MAX_REFUSALS; ini->line++) {
		char *stop = line + strcspn(line, "\r\n");
		char *next = stop + (strncmp(stop, "\r\n", 2) ? 1 : 2);

		if (!*stop && stop < end) {
			refuse(ini, "this is not UTF-8 text; save the file as that");
			return;
		}
		*stop = '\0';
		take_line(ini, line);
		line = next;
	}
}

bool ini_file_read(FILE *file, const char *path, ini_taker *take, void *context)
{
	struct ini_file ini = { path, take, context, .line = 1 };
	char *text = cli_need(malloc(MAX_FILE_BYTES + 1));
	size_t size = fread(text, 1, MAX_FILE_BYTES, file);

	text[size] = '\0';
	if (ferror(file))
		refuse(&ini, strerror(errno));
	else if (size == MAX_FILE_BYTES)
		refuse(&ini, "the file has 4 MiB or more; is it the right one?");
	else
		take_lines(&ini, text + (strncmp(text, BOM, strlen(BOM)) ? 0 : strlen(BOM)),
			   text + size);
	free(text);
	return !ini.refusals;
}
