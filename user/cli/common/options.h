/* SPDX-License-Identifier: MIT */
/* Options as tables, from which come both the parsing and --help. */
#ifndef CLI_COMMON_OPTIONS_H
#define CLI_COMMON_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

#include "cli/common/cli.h"

/*
 * Stores @value in @field. Returns NULL, or what was expected instead ("a size such as 16M"). An
 * option without a value gets NULL from the command line.
 */
typedef const char *option_setter(void *field, const char *value);

/* A table of these ends with an empty one. */
struct option_spec {
	const char *name;
	const char *value; /* its name in --help, or NULL if the option takes none */
	const char *help;
	option_setter *set;
	size_t offset; /* of the field in the group's settings */
	char letter;
};

/* A list of these ends with an empty one. */
struct option_group {
	const struct option_spec *specs;
	void *settings;
};

option_setter option_flag;     /* bool */
option_setter option_text;     /* const char * */
option_setter option_number;   /* uint64_t */
option_setter option_size;     /* uint64_t, in bytes */
option_setter option_duration; /* uint64_t, in ns */
option_setter option_cpus;     /* struct cpu_list */

/*
 * Options and operands may come in any order. Returns the index in @argv of the first operand.
 * Exits after --help or a usage error.
 */
int options_parse(const struct command *command, const struct option_group *groups, int argc,
		  char **argv);

/* The same, but the first operand ends the options: for a command line to run. */
int options_parse_in_order(const struct command *command, const struct option_group *groups,
			   int argc, char **argv);

/*
 * If set, it is called with a command's option tables before parsing. The build uses it to generate
 * the manual pages.
 */
extern void (*options_inspector)(const struct command *command, const struct option_group *groups);

#endif /* CLI_COMMON_OPTIONS_H */
