/* SPDX-License-Identifier: MIT */
/* The commands, in the order of --help. Each is defined as NAME_command, in NAME.c. */
#ifndef CLI_COMMON_COMMANDS_H
#define CLI_COMMON_COMMANDS_H

#include "cli/common/cli.h"

/* clang-format off */
#define FOR_EACH_COMMAND(X) \
	X(check) \
	X(record) \
	X(collect) \
	X(snapshot) \
	X(top) \
	X(history) \
	X(push) \
	X(report) \
	X(timeline) \
	X(events) \
	X(packets) \
	X(info) \
	X(export) \
	X(agent) \
	/* end */
/* clang-format on */

#define DECLARE_COMMAND(name) extern const struct command name##_command;
FOR_EACH_COMMAND(DECLARE_COMMAND)

#endif /* CLI_COMMON_COMMANDS_H */
