// SPDX-License-Identifier: MIT
/* Run by the build: prints a command's manual page, its entry in ptwho(1), or its completion. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "util/util.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_-."

#define LIST_COMMAND(name) &name##_command,
static const struct command *const commands[] = { FOR_EACH_COMMAND(LIST_COMMAND) };

static const struct option_spec help_option = { "help", .help = "Show the help", .letter = 'h' };

/* Hyphens and quotes must stay ASCII, so that what is copied from a page still works. */
static void print_roff(const char *text)
{
	for (const char *at = text; *at; at++) {
		if (*at == '.' && (at == text || at[-1] == '\n'))
			fputs("\\&.", stdout);
		else if (*at == '-')
			fputs("\\-", stdout);
		else if (*at == '\'')
			fputs("\\(aq", stdout);
		else if (*at == '\\')
			fputs("\\e", stdout);
		else
			putchar(*at);
	}
}

static void print_option(const struct option_spec *spec)
{
	puts(".TP");
	if (spec->letter)
		printf("\\fB\\-%c\\fR, ", spec->letter);
	fputs("\\fB\\-\\-", stdout);
	print_roff(spec->name);
	if (spec->value) {
		fputs(" \\fI", stdout);
		print_roff(spec->value);
	}
	puts("\\fR");
	print_roff(spec->help);
	puts(".");
}

static void print_page(const struct command *command, const struct option_group *groups)
{
	fputs(".TH PTWHO\\-", stdout);
	for (const char *at = command->name; *at; at++)
		putchar(toupper(*at));
	printf(" 1 \"\" \"ptwho " PTWHO_VERSION "\"\n.nh\n.ad l\n.SH NAME\nptwho\\-%s \\- %c",
	       command->name, tolower(*command->summary));
	print_roff(command->summary + 1);

	printf("\n.SH SYNOPSIS\n\\fBptwho %s\\fR [\\fIoptions\\fR] ", command->name);
	print_roff(command->operands ?: "");
	puts("\n.SH DESCRIPTION");
	print_roff(command->summary);
	puts(".");
	if (command->details) {
		puts(".PP");
		print_roff(command->details);
	}

	puts(".SH OPTIONS");
	for (; groups->specs; groups++) {
		for (const struct option_spec *spec = groups->specs; spec->name; spec++)
			print_option(spec);
	}
	print_option(&help_option);

	puts(".SH EXAMPLES\n.in 0\n.EX");
	print_roff(command->examples);
	puts(".EE\n.in\n.SH SEE ALSO\n.BR ptwho (1)");
}

static void print_entry(const struct command *command, const struct option_group *groups)
{
	printf(".TP\n.BR ptwho\\-%s (1)\n", command->name);
	print_roff(command->summary);
	puts(".");
}

/* The words of @text that the option takes, each once. Changes @field. */
static void find_choices(const struct option_spec *spec, void *field, const char *text,
			 char *choices, size_t size)
{
	for (size_t length; *text; text += length ?: 1) {
		char word[32], spaced[sizeof(word) + 2];

		length = strspn(text, WORD_CHARACTERS);
		snprintf(word, sizeof(word), "%.*s",
			 (int)length - (length && text[length - 1] == '.'), text);
		snprintf(spaced, sizeof(spaced), " %s ", word);
		if (islower(*word) && !strstr(choices, spaced) && !spec->set(field, word))
			strncat(choices, spaced + 1, size - strlen(choices) - 1);
	}
}

/*
 * Finds an option's choices by giving it a made-up word: its refusal, or else its help, lists them.
 */
static void print_values(const struct command *command, const struct option_spec *spec, void *field)
{
	char choices[512] = " ";
	const char *expected;

	if (!spec->value) {
		fputs("NONE", stdout);
	} else if (strstr(spec->value, "FILE") || strstr(spec->value, "PATH") ||
		   strstr(spec->value, "DIR")) {
		fputs("FILE", stdout);
	} else {
		expected = spec->set(field, "no-such-choice");
		if (expected) {
			find_choices(spec, field, expected, choices, sizeof(choices));
			find_choices(spec, field, spec->help, choices, sizeof(choices));
			find_choices(spec, field, command->details ?: "", choices, sizeof(choices));
		}
		printf("'%s'", choices + 1);
	}
}

static void print_completion(const struct command *command, const struct option_group *groups)
{
	const char *operands = command->operands ?: "";

	printf("\t%s)\n\t\toperands=%s\n\t\ttakes=(\n", command->name,
	       strstr(operands, "FILE")	   ? "FILE" :
	       strstr(operands, "COMMAND") ? "COMMAND" :
					     "NONE");
	for (; groups->specs; groups++) {
		for (const struct option_spec *spec = groups->specs; spec->name; spec++) {
			void *field = (char *)groups->settings + spec->offset;

			printf("\t\t\t[--%s]=", spec->name);
			print_values(command, spec, field);
			if (spec->letter) {
				printf(" [-%c]=", spec->letter);
				print_values(command, spec, field);
			}
			putchar('\n');
		}
	}
	puts("\t\t\t[--help]=NONE\n\t\t)\n\t\t;;");
}

static const struct form {
	const char *name;
	void (*print)(const struct command *command, const struct option_group *groups);
} forms[] = { { "page", print_page },
	      { "entry", print_entry },
	      { "completion", print_completion } };

static const struct form *form;

/* A command assembles its option tables only in order to parse, so it is run up to that point. */
static void inspect(const struct command *command, const struct option_group *groups)
{
	form->print(command, groups);
	exit(fflush(stdout) || ferror(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
	options_inspector = inspect;
	for (size_t i = 0; argc == 3 && i < ARRAY_SIZE(forms); i++) {
		if (!strcmp(argv[1], forms[i].name))
			form = &forms[i];
	}
	for (size_t i = 0; form && i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(argv[2], commands[i]->name))
			commands[i]->run(2, (char *[]){ argv[2], "--help", NULL });
	}
	return cli_error("usage: describe page|entry|completion COMMAND");
}
