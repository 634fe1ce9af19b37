// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "cli/common/commands.h"
#include "cli/history/server_options.h"
#include "fleet/push.h"
#include "fleet/tables.h"
#include "history/directory.h"
#include "history/file.h"
#include "util/text.h"
#include "util/util.h"

struct settings {
	bool create;
	uint64_t minutes;
};

static const struct option_spec push_options[] = {
	{ "minutes", "TIME", "Leave out minutes older than this; their hours are still sent",
	  option_duration, offsetof(struct settings, minutes) },
	{ "create", NULL, "Only create the tables, as each shard of a cluster needs once",
	  option_flag, offsetof(struct settings, create) },
	{},
};

static bool has_skipped;

static void report_skipped(const char *path, int error)
{
	if (error == PUSH_TOO_LATE)
		cli_error(
			"cannot send %s: the server's dates end with 2105; mend the clock, and remove the file",
			path);
	else
		cli_error("cannot send %s: %s", path, history_strerror(error));
	has_skipped = true;
}

static int explain(const struct push *push, int error)
{
	if (error == -EREMOTE)
		return cli_error("%s", push->server->problem);
	if (error == -ENODATA)
		return cli_error(
			"%s holds no history; name the directory in which the service keeps it",
			push->directory);
	if (error == -EACCES) {
		cli_error("no permission to read %s; try sudo, or join the group ptwho-history",
			  push->directory);
		return EXIT_NO_PERMISSION;
	}
	return cli_error("cannot send %s: %s", push->directory, strerror(-error));
}

static int run(int argc, char **argv)
{
	struct settings settings = { .minutes = UINT64_MAX };
	struct server_settings where = {};
	const struct option_group groups[] = { { server_options, &where },
					       { push_options, &settings },
					       {} };
	int first = options_parse(&push_command, groups, argc, argv), err;
	uint64_t now = time(NULL) * NSEC_PER_SEC;
	struct clickhouse server;
	struct push push = { &server, first < argc ? argv[first] : HISTORY_DIRECTORY,
			     (int64_t)(now - min_u64(settings.minutes, now)), report_skipped };

	if (!where.url)
		cli_usage_error(&push_command, "name the server with --server URL");
	if (argc - first > !settings.create)
		cli_usage_error(&push_command, "push takes one directory, or none with --create");
	server_options_open(&push_command, &where, &server);
	err = settings.create ? fleet_create_tables(&server) : fleet_push(&push);
	clickhouse_close(&server);

	if (server.bytes_sent)
		cli_note("sent %" PRIu64 " intervals of hours and %" PRIu64 " of minutes, in %s",
			 push.sent[TIER_HOURS], push.sent[TIER_MINUTES],
			 format_size(server.bytes_sent).text);
	else if (!err && !settings.create)
		cli_note("%s has no minute or hour that the server lacks", push.directory);
	if (err)
		return explain(&push, err);
	return has_skipped ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command push_command = {
	.name = "push",
	.summary = "Send this host's history to ClickHouse",
	.operands = "--server URL [DIRECTORY]",
	.examples = "  ptwho push --server https://clickhouse.example:8443 --credentials account\n"
		    "  ptwho push --server http://localhost:8123 copied-history\n"
		    "  ptwho push --server http://shard2.example:8123 --create\n",
	.details = "DIRECTORY is " HISTORY_DIRECTORY " by default. It sends the minutes and hours\n"
		   "that the server lacks, so after any failure it is safe to run again.\n"
		   "ptwho-push.timer runs it every five minutes, with the options in\n"
		   "/etc/ptwho/push.env. 'ptwho history --server URL' asks the server.\n",
	.run = run,
};
