// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <stdio.h>

#include "cli/cli.h"
#include "util/text.h"

#define MESSAGE_BYTES 2048

__attribute__((format(printf, 2, 0))) static void say(const char *level, const char *format,
						      va_list arguments)
{
	char text[MESSAGE_BYTES], clean[TEXT_CLEAN_BYTES(MESSAGE_BYTES)];

	vsnprintf(text, sizeof(text), format, arguments);
	/* Keeps the order of results and messages where both go to one place. */
	fflush(stdout);
	fprintf(stderr, "ptwho: %s%s\n", level,
		text_clean(clean, sizeof(clean), text, sizeof(text), true));
}

#define SAY(level, format)                     \
	do {                                   \
		va_list arguments;             \
		va_start(arguments, format);   \
		say(level, format, arguments); \
		va_end(arguments);             \
	} while (0)

int cli_error(const char *format, ...)
{
	SAY("", format);
	return EXIT_FAILURE;
}

void cli_warning(const char *format, ...)
{
	SAY("warning: ", format);
}

void cli_note(const char *format, ...)
{
	SAY("", format);
}

void cli_usage_error(const struct command *command, const char *format, ...)
{
	SAY("", format);
	fprintf(stderr, "Try 'ptwho %s%s--help'.\n", command ? command->name : "",
		command ? " " : "");
	exit(EXIT_USAGE);
}

void *cli_need(void *pointer)
{
	if (!pointer)
		exit(cli_error("out of memory"));
	return pointer;
}
