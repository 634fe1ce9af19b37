/* SPDX-License-Identifier: MIT */
/*
 * What every command shares: its description, exit statuses and messages. Beside this file,
 * options.h parses arguments, input.h opens any input, and table.h and json.h print results.
 */
#ifndef CLI_COMMON_CLI_H
#define CLI_COMMON_CLI_H

#include <stdbool.h>
#include <stdlib.h>

/* After EXIT_SUCCESS and EXIT_FAILURE. Scripts depend on the numbers. */
enum {
	EXIT_USAGE = 2,
	EXIT_NO_PT = 3,
	EXIT_NO_MODULE = 4,
	EXIT_NO_PERMISSION = 5,
	EXIT_BUSY = 6,
};

struct command {
	const char *name;
	const char *summary;  /* one line, for the list of commands */
	const char *operands; /* what follows "[options]" in the usage line */
	const char *examples; /* whole lines, each indented by two spaces */
	const char *details;  /* whole lines to follow the options, or NULL */
	bool follows_flow;    /* it takes the options that say where code is */
	bool has_own_formats; /* it takes neither --json nor --csv */
	/* argv[0] is the command's name. Returns the exit status. */
	int (*run)(int argc, char **argv);
};

#define printf_like(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/*
 * One line on standard error, after "ptwho: ". Name the cause, then the remedy. Names may be passed
 * as they are, since the line is made printable. cli_error() returns EXIT_FAILURE.
 */
int cli_error(const char *format, ...) printf_like(1);
void cli_warning(const char *format, ...) printf_like(1);
void cli_note(const char *format, ...) printf_like(1);

/* If standard error is the journal, later lines carry its priorities instead of our name. */
void cli_detect_journal(void);

/*
 * Shows @text on the terminal until the next call, message or result takes its place; NULL only
 * wipes it. Nothing is shown once results have begun to appear, or from the background.
 */
void cli_status(const char *text);

/* Points to the command's --help, and exits with EXIT_USAGE. */
_Noreturn void cli_usage_error(const struct command *command, const char *format, ...)
	printf_like(2);

/* Returns @pointer, or exits if an allocation gave NULL. */
void *cli_need(void *pointer) __attribute__((returns_nonnull));

#endif /* CLI_COMMON_CLI_H */
