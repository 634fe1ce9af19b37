// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/common/cli.h"
#include "util/text.h"

#define MESSAGE_BYTES 2048
#define WIPE_LINE     "\r\033[K"

static bool status_shown;

/*
 * If standard output is the terminal too, the sequence that erases the status line is left in its
 * stdio buffer, so that whatever is printed next erases the status first.
 */
static bool wipe_queued;

/*
 * Whether results have been printed on the terminal. stdio allocates a stream's buffer at its first
 * use, so that tells. Results that go to a file do not collide with the status line.
 */
static bool results_are_showing(void)
{
	struct stat status;

	if (wipe_queued)
		return __fpending(stdout) != sizeof(WIPE_LINE) - 1;
	return __fbufsize(stdout) && !fstat(STDOUT_FILENO, &status) &&
	       (S_ISFIFO(status.st_mode) || isatty(STDOUT_FILENO));
}

void cli_status(const char *text)
{
	bool was_shown = status_shown, overtaken = results_are_showing();

	status_shown = text && !overtaken && tcgetpgrp(STDERR_FILENO) == getpgrp();
	if (status_shown)
		fprintf(stderr, WIPE_LINE "ptwho: %s", text);
	else if (was_shown && !(wipe_queued && overtaken))
		fputs(WIPE_LINE, stderr);
	if (status_shown && !wipe_queued && isatty(STDOUT_FILENO))
		wipe_queued = fputs(WIPE_LINE, stdout) >= 0;
}

static bool to_journal;

/* Child processes inherit JOURNAL_STREAM, so it counts only if it names our standard error. */
void cli_detect_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char ours[48];

	if (!stream || fstat(STDERR_FILENO, &status))
		return;
	snprintf(ours, sizeof(ours), "%lu:%lu", status.st_dev, status.st_ino);
	to_journal = !strcmp(stream, ours);
}

__attribute__((format(printf, 2, 0))) static void say(int priority, const char *format,
						      va_list arguments)
{
	char text[MESSAGE_BYTES], clean[TEXT_CLEAN_BYTES(MESSAGE_BYTES)];

	vsnprintf(text, sizeof(text), format, arguments);
	if (status_shown)
		cli_status(NULL);
	/* Keeps the order of results and messages where both go to one place. */
	fflush(stdout);
	text_clean(clean, sizeof(clean), text, sizeof(text), true);
	if (to_journal)
		fprintf(stderr, "<%d>%s\n", priority, clean);
	else
		fprintf(stderr, "ptwho: %s%s\n", priority == LOG_WARNING ? "warning: " : "", clean);
}

#define SAY(priority, format)                     \
	do {                                      \
		va_list arguments;                \
		va_start(arguments, format);      \
		say(priority, format, arguments); \
		va_end(arguments);                \
	} while (0)

int cli_error(const char *format, ...)
{
	SAY(LOG_ERR, format);
	return EXIT_FAILURE;
}

void cli_warning(const char *format, ...)
{
	SAY(LOG_WARNING, format);
}

void cli_note(const char *format, ...)
{
	SAY(LOG_INFO, format);
}

void cli_usage_error(const struct command *command, const char *format, ...)
{
	SAY(LOG_ERR, format);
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
