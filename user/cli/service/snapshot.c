// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <unistd.h>

#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "service/client.h"
#include "util/text.h"

static const struct option_spec snapshot_options[] = {
	{ "socket", "PATH", "The collector's socket (default " COLLECTOR_SOCKET ")", option_text },
	{},
};

static int explain(const char *socket, const char *directory, int error)
{
	if (error == -EOPNOTSUPP)
		return cli_error(
			"the flight recorder is off; set size and directory under [recorder], and reload");
	if (error == -ENODATA)
		return cli_error("the flight recorder holds nothing yet; try again in a moment");
	if (*directory)
		return cli_error("the collector cannot write a snapshot in %s: %s", directory,
				 strerror(-error));
	switch (error) {
	case -ENOENT:
	case -ECONNREFUSED:
		return cli_error("no collector listens on %s; run 'systemctl start ptwho'", socket);
	case -EACCES:
		cli_error("only root may use %s; try sudo", socket);
		return EXIT_NO_PERMISSION;
	case -EUSERS:
		cli_error("the collector has too many clients; close a 'ptwho top'");
		return EXIT_BUSY;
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
	const char *socket = COLLECTOR_SOCKET;
	const struct option_group groups[] = { { snapshot_options, &socket }, {} };
	struct snapshot_file file = {};
	int fd, err;

	if (options_parse(&snapshot_command, groups, argc, argv) < argc)
		cli_usage_error(&snapshot_command,
				"snapshot takes no operand; it prints the file's path");
	fd = client_connect(socket);
	if (fd < 0)
		return explain(socket, file.path, fd);
	err = client_snapshot(fd, &file);
	close(fd);
	if (err)
		return explain(socket, file.path, err);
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
	.details = "It prints the file's path. Tracing goes on, and the file is yours to delete.\n",
	.run = run,
};
