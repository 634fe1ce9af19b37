/* SPDX-License-Identifier: MIT */
/* What the commands that read a file share: its operand, its options, and what to say of it. */
#ifndef CLI_COMMON_READING_H
#define CLI_COMMON_READING_H

#include "cli/common/progress.h"
#include "cli/common/select_options.h"
#include "guest/table.h"
#include "input/input.h"

#define DEFAULT_CAPTURE "trace.ptwho"

/* Start from all zeros. */
struct reading {
	const char *path; /* the first of .paths */
	char **paths;
	int path_count;
	bool strict;
	struct selection selection; /* for select_options */
	struct guest_tables guest_tables;
	struct raw_options raw;
	struct input_state input;
	struct progress progress;
	bool quiet;		   /* another pass will give the warnings */
	uint64_t bytes_before_psb; /* over all CPUs */
	bool lossy;		   /* part of the input was lost, and a warning has said so */
};

/* The group's settings are a struct reading. */
extern const struct option_spec reading_options[];

/* Takes the operands that options_parse() left. Exits on a usage error. */
void reading_set_operands(struct reading *reading, const struct command *command, int count,
			  char **operands);

/* The input's name in messages. */
const char *reading_name(const struct reading *reading);

/* Gives the input's records to @sink. Returns 0, or an exit status after saying what went wrong. */
int reading_run(struct reading *reading, struct record_sink *sink);

/* Says what a negative errno from opening or reading @name means. Returns the exit status. */
int reading_explain(const struct reading *reading, const char *name, int err);
void reading_warn_of_damage(struct reading *reading, const char *name,
			    const struct capture_state *capture);

/* The exit status of a command that has printed its result. */
static inline int reading_status(const struct reading *reading)
{
	return reading->lossy && reading->strict ? EXIT_FAILURE : EXIT_SUCCESS;
}

#endif /* CLI_COMMON_READING_H */
