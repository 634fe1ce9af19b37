// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <unistd.h>

#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/common/trigger_options.h"
#include "service/client.h"
#include "util/text.h"

struct settings {
	const char *socket;
	bool trigger;
};

static const struct option_spec snapshot_options[] = {
	{ "socket", "PATH", "The collector's socket (default " COLLECTOR_SOCKET ")", option_text,
	  offsetof(struct settings, socket) },
	{ "trigger", NULL,
	  "Fire a trigger: wait for the time after now, and keep to the cool-down and the budget",
	  option_flag, offsetof(struct settings, trigger) },
	{},
};

static int explain(const char *socket, const char *directory, int error)
{
	if (error == -EOPNOTSUPP)
		return cli_error(
			"the flight recorder is off; set size and directory under [recorder], and reload");
	if (error == -ENODATA)
		return cli_error("the flight recorder holds nothing yet; try again in a moment");
	if (error == -ENOMSG)
		return cli_error(
			"requests are turned off; set request = yes under [trigger], and reload");
	if (error == -EALREADY) {
		cli_error(
			"the last request is still in its cool-down; leave out --trigger to have a snapshot anyway");
		return EXIT_BUSY;
	}
	if (*directory)
		return cli_error("the collector cannot write a snapshot in %s: %s", directory,
				 snapshot_failure(error));
	switch (error) {
	case -ENOENT:
	case -ECONNREFUSED:
		return cli_error("no collector listens on %s; run 'systemctl start ptwho'", socket);
	case -EACCES:
		cli_error("only root may use %s; try sudo", socket);
		return EXIT_NO_PERMISSION;
	case -EUSERS:
		cli_error("the collector has too many clients; try again in a moment");
		return EXIT_BUSY;
	case -ETIMEDOUT:
		return cli_error(
			"the collector on %s does not answer, so it is stopped or its disk is stalled; see 'systemctl status ptwho'",
			socket);
	case -EPROTO:
		return cli_error(
			"the collector is of another version; run 'systemctl restart ptwho'");
	default:
		return cli_error(
			"no answer from the collector on %s: %s; see 'journalctl -u ptwho'", socket,
			strerror(-error));
	}
}

static int run(int argc, char **argv)
{
	struct settings settings = { COLLECTOR_SOCKET };
	const struct option_group groups[] = { { snapshot_options, &settings }, {} };
	struct snapshot_file file = {};
	int fd, err;

	if (options_parse(&snapshot_command, groups, argc, argv) < argc)
		cli_usage_error(&snapshot_command,
				"snapshot takes no operand; it prints the file's path");
	fd = client_connect(settings.socket);
	if (fd < 0)
		return explain(settings.socket, file.path, fd);
	err = client_snapshot(fd, settings.trigger, &file);
	close(fd);
	if (err)
		return explain(settings.socket, file.path, err);
	cli_note("the snapshot holds the last %s, in %s",
		 format_duration(file.end - file.start).text, format_size(file.bytes).text);
	puts(file.path);
	return EXIT_SUCCESS;
}

const struct command snapshot_command = {
	.name = "snapshot",
	.summary = "Have the service write its flight recorder to a file",
	.examples = "  ptwho snapshot\n"
		    "  ptwho report --from -5s \"$(ptwho snapshot)\"\n",
	.details = "It prints the file's path, and on standard error how far back that reaches.\n"
		   "Tracing goes on. Without --trigger, the file is yours to delete.\n",
	.run = run,
};
