/* SPDX-License-Identifier: MIT */
/* The input of the commands that read files: its operands, its options and its messages. */
#ifndef CLI_COMMON_INPUT_H
#define CLI_COMMON_INPUT_H

#include "cli/common/progress.h"
#include "cli/common/select_options.h"
#include "guest/table.h"
#include "input/input.h"
#include "record/wall_clock.h"

#define DEFAULT_CAPTURE "trace.ptwho"

/* Start from all zeros. */
struct input {
	const char *path; /* the first of .paths */
	char **paths;
	int path_count;
	bool strict;
	bool dates;		    /* print moments as dates */
	struct selection selection; /* for select_options */
	struct guest_tables guest_tables;
	/* The VMs that other options name, so that the user is told if there is no such VM. */
	struct named_vm {
		const char *option, *name;
	} named_vms[2 * MAX_SELECTED];
	unsigned int named_vm_count;
	struct raw_options raw;
	struct input_state state;
	struct progress progress;
	struct wall_clock wall_clock;
	bool quiet; /* another pass will give the warnings */
	bool range_checked;
	uint64_t bytes_before_psb; /* over all CPUs */
	bool lossy;		   /* part of the input was lost, and a warning has said so */
};

/* These options set the fields of a struct input. */
extern const struct option_spec input_options[];

/* Takes the operands that options_parse() left. Exits on a usage error. */
void input_set_operands(struct input *input, const struct command *command, int count,
			char **operands);

/* The input's name in messages. */
const char *input_name(const struct input *input);

/*
 * If the input is a pipe, copies it to a scratch file, which then becomes standard input. Returns
 * 0, or an exit status after saying what went wrong.
 */
int input_spool(struct input *input);

/* Gives the input's records to @sink. Returns 0, or an exit status after saying what went wrong. */
int input_run(struct input *input, struct record_sink *sink);

/* Says what a negative errno from opening or reading @name means. Returns the exit status. */
int input_explain(const struct input *input, const char *name, int err);
void input_warn_of_damage(struct input *input, const char *name,
			  const struct capture_state *capture);
/* Once the selection is resolved, and only once: warns if --from or --to may not be what is meant.
 */
void input_warn_of_range(struct input *input);

/* The exit status of a command that has printed its result. */
static inline int input_status(const struct input *input)
{
	return input->lossy && input->strict ? EXIT_FAILURE : EXIT_SUCCESS;
}

#endif /* CLI_COMMON_INPUT_H */
