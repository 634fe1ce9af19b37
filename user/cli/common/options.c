// SPDX-License-Identifier: MIT
#include <assert.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/options.h"
#include "util/parse.h"

#define MAX_OPTIONS  96
#define FIRST_LONG   256 /* getopt_long()'s result for an option without a letter, plus its index */
#define HELP_COLUMN  26
#define HELP_COLUMNS 80

struct parser {
	const struct option_spec *specs[MAX_OPTIONS];
	void *fields[MAX_OPTIONS];
	struct option longs[MAX_OPTIONS + 2];
	char letters[2 * MAX_OPTIONS + 4];
	int count;
};

void (*options_inspector)(const struct command *command, const struct option_group *groups);

const char *option_flag(void *field, const char *value)
{
	return parse_bool(value ?: "yes", field) ? NULL : "yes or no";
}

const char *option_text(void *field, const char *value)
{
	*(const char **)field = value;
	return NULL;
}

const char *option_number(void *field, const char *value)
{
	return parse_number(value, field) ? NULL : "a whole number";
}

const char *option_size(void *field, const char *value)
{
	return parse_size(value, field) ? NULL : "a size such as 512K, 16M or 2GiB";
}

const char *option_duration(void *field, const char *value)
{
	return parse_duration(value, field) ? NULL : "a duration such as 500ms, 10s or 5m";
}

const char *option_cpus(void *field, const char *value)
{
	return parse_cpu_list(value, field) ? NULL : "a list of CPUs below 8192, such as 0-3,8";
}

static void print_option(const struct option_spec *spec)
{
	int column = spec->letter ? printf("  -%c, ", spec->letter) : printf("      ");

	column += printf("--%s%s%s ", spec->name, spec->value ? " " : "", spec->value ?: "");
	for (const char *word = spec->help; *word; word += strspn(word, " ")) {
		int length = (int)strcspn(word, " ");

		if (column + 1 + length > HELP_COLUMNS ||
		    (word == spec->help && column > HELP_COLUMN)) {
			putchar('\n');
			column = 0;
		}
		column += printf("%*s %.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 0, "",
				 length, word);
		word += length;
	}
	putchar('\n');
}

static void print_help(const struct command *command, const struct parser *parser)
{
	static const struct option_spec help = { "help", .help = "Show this text", .letter = 'h' };

	printf("Examples:\n%s\nUsage: ptwho %s [options]%s%s\n%s.\n\nOptions:\n", command->examples,
	       command->name, command->operands ? " " : "", command->operands ?: "",
	       command->summary);
	for (int i = 0; i < parser->count; i++)
		print_option(parser->specs[i]);
	print_option(&help);
	if (command->details)
		printf("\n%s", command->details);
}

static void add_group(struct parser *parser, const struct option_group *group)
{
	for (const struct option_spec *spec = group->specs; spec->name; spec++) {
		char *letter = parser->letters + strlen(parser->letters);
		int i = parser->count++;

		assert(i < MAX_OPTIONS);
		parser->specs[i] = spec;
		parser->fields[i] = (char *)group->settings + spec->offset;
		parser->longs[i] = (struct option){
			.name = spec->name,
			.has_arg = spec->value ? required_argument : no_argument,
			.val = spec->letter ?: FIRST_LONG + i,
		};
		letter[0] = spec->letter;
		letter[1] = spec->letter && spec->value ? ':' : '\0';
	}
}

static void take_option(const struct command *command, const struct parser *parser, int code,
			const char *word)
{
	if (code == 'h') {
		print_help(command, parser);
		exit(fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	if (code == ':')
		cli_usage_error(command, "%s needs a value", word);

	for (int i = 0; i < parser->count; i++) {
		const struct option_spec *spec = parser->specs[i];
		const char *expected;

		if (parser->longs[i].val != code)
			continue;
		expected = spec->set(parser->fields[i], spec->value ? optarg : NULL);
		if (expected)
			cli_usage_error(command, "--%s%s%s: expected %s", spec->name,
					spec->value ? " " : "", spec->value ? optarg : "",
					expected);
		return;
	}
	if (optopt && optopt < FIRST_LONG && strncmp(word, "--", 2) != 0)
		cli_usage_error(command, "%s has no option -%c", command->name, optopt);
	cli_usage_error(command, "%s has no option %s", command->name, word);
}

static int parse(const struct command *command, const struct option_group *groups, bool in_order,
		 int argc, char **argv)
{
	struct parser parser = { .letters = "+:h" };
	int code;

	if (options_inspector)
		options_inspector(command, groups);
	for (; groups->specs; groups++)
		add_group(&parser, groups);
	parser.longs[parser.count] = (struct option){ .name = "help", .val = 'h' };

	optind = 0;
	while ((code = getopt_long(argc, argv, parser.letters + !in_order, parser.longs, NULL)) >=
	       0)
		take_option(command, &parser, code, argv[optind - 1]);
	return optind;
}

int options_parse(const struct command *command, const struct option_group *groups, int argc,
		  char **argv)
{
	return parse(command, groups, false, argc, argv);
}

int options_parse_in_order(const struct command *command, const struct option_group *groups,
			   int argc, char **argv)
{
	return parse(command, groups, true, argc, argv);
}
