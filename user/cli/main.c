// SPDX-License-Identifier: MIT
#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/commands.h"
#include "cli/memory_reader.h"
#include "flow/guest_kernel.h"
#include "introspect/protocol.h"
#include "service/history_process.h"
#include "util/util.h"

/* To add a command, name it in commands.h. */
#define LIST_COMMAND(name) &name##_command,
static const struct command *const commands[] = { FOR_EACH_COMMAND(LIST_COMMAND) };

static void print_help(FILE *to)
{
	fputs("Examples:\n"
	      "  ptwho check                  # can this machine trace?\n"
	      "  ptwho record --duration 5s   # trace every CPU into trace.ptwho\n"
	      "  ptwho report trace.ptwho     # who ran, and for how long\n"
	      "\n"
	      "Usage: ptwho COMMAND [options]\n"
	      "Tell which process, VM, vCPU and guest address space ran on each CPU.\n"
	      "\n"
	      "Commands:\n",
	      to);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(to, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
	fputs("\n'ptwho COMMAND --help' lists a command's options, and 'ptwho --version' the version.\n",
	      to);
}

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(commands[i]->name, name))
			return commands[i];
	}
	cli_usage_error(NULL, "there is no command '%s'", name);
}

static int run(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[1], READER_ARGUMENT))
		reader_main();
	if (!strcmp(argv[1], GUEST_KERNEL_ARGUMENT))
		_exit(guest_kernel_main());
	if (!strcmp(argv[1], HISTORY_PROCESS_ARGUMENT))
		_exit(history_process_main());
	if (!strcmp(argv[1], "--version")) {
		puts("ptwho " PTWHO_VERSION);
		return EXIT_SUCCESS;
	}
	if (!strcmp(argv[1], "help") && argc > 2)
		return find_command(argv[2])->run(2, (char *[]){ argv[2], "--help", NULL });
	if (!strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
		print_help(stdout);
		return EXIT_SUCCESS;
	}
	return find_command(argv[1])->run(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	int status;

	/*
	 * Only LC_CTYPE, for the widths of characters: numbers keep their decimal point in every
	 * locale.
	 */
	setlocale(LC_CTYPE, "");
	status = run(argc, argv);

	/* EPIPE, as from `head`, is no failure, even where SIGPIPE is ignored. */
	if (fflush(stdout) || ferror(stdout))
		return errno == EPIPE ? EXIT_SUCCESS :
					cli_error("cannot write the output: %s", strerror(errno));
	return status;
}
