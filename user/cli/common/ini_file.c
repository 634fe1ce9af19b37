// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <string.h>

#include "cli/common/cli.h"
#include "cli/common/ini_file.h"

#define MAX_LINES      10000
#define NO_BREAK_SPACE "\xc2\xa0"

struct ini_file {
	FILE *file;
	const char *path;
	ini_taker *take;
	void *context;
	unsigned int line;
	bool failed;
};

static char *refuse(struct ini_file *ini, const char *problem)
{
	cli_error("%s:%u: %s", ini->path, ini->line, problem);
	ini->failed = true;
	return NULL;
}

static int next_character(FILE *file)
{
	int character = getc(file), following;

	if (character != '\r')
		return character;
	following = getc(file);
	if (following != '\n')
		ungetc(following, file);
	return '\n';
}

/*
 * inih's replacement for fgets(). By itself, inih would join an indented line to the one before,
 * and read the end of an overlong line as a new line.
 */
static char *read_line(char *line, int size, void *context)
{
	struct ini_file *ini = context;
	int character, length = 0;

	if (++ini->line > MAX_LINES)
		return refuse(ini, "the file has more than 10000 lines; is it the right one?");
	while ((character = next_character(ini->file)) != EOF && character != '\n') {
		if (!character)
			return refuse(ini, "this is not UTF-8 text; save the file as that");
		if (length < size - 1 && (length || !isblank(character)))
			line[length++] = (char)character;
		else if (length && !strchr("#;", line[0]))
			return refuse(ini, "the line is longer than 199 bytes; shorten it");
	}
	if (ferror(ini->file))
		return refuse(ini, strerror(errno));
	line[length] = '\0';
	return length || character != EOF ? line : NULL;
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

bool ini_file_read(FILE *file, const char *path, ini_taker *take, void *context)
{
	struct ini_file ini = { file, path, take, context };
	int bad_line = ini_parse_stream(read_line, &ini, take_setting, &ini);

	if (bad_line) {
		ini.line = bad_line;
		refuse(&ini, "expected [section], name = value, or a comment after #");
	}
	return !ini.failed;
}
