/* SPDX-License-Identifier: MIT */
/* The options that name a ClickHouse server and say how to reach it. */
#ifndef CLI_HISTORY_SERVER_OPTIONS_H
#define CLI_HISTORY_SERVER_OPTIONS_H

#include "cli/common/options.h"
#include "fleet/clickhouse.h"

/* Start from all zeros. */
struct server_settings {
	const char *url, *credentials, *ca_file;
	uint64_t timeout;
};

extern const struct option_spec server_options[];

/* Exits if an option that needs --server was given without it. */
void server_options_check(const struct command *command, const struct server_settings *settings);

/* Exits, with the reason, if it cannot. */
void server_options_open(const struct command *command, const struct server_settings *settings,
			 struct clickhouse *server);

#endif /* CLI_HISTORY_SERVER_OPTIONS_H */
