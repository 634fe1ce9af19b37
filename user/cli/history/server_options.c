// SPDX-License-Identifier: MIT
#include "cli/history/server_options.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "util/util.h"

#define DEFAULT_TIMEOUT (300 * NSEC_PER_SEC)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE		" \t\r\n"

const struct option_spec server_options[] = {
	{ "server", "URL", "ClickHouse's HTTP or HTTPS address", option_text,
	  offsetof(struct server_settings, url) },
	{ "credentials", "FILE", "Log in to the server with the line USER:PASSWORD in this file",
	  option_text, offsetof(struct server_settings, credentials) },
	{ "ca-file", "FILE", "Trust the authorities in this PEM file, in place of the system's",
	  option_text, offsetof(struct server_settings, ca_file) },
	{ "timeout", "TIME", "Give up on a request to the server after this long (default 5m)",
	  option_duration, offsetof(struct server_settings, timeout) },
	{},
};

void server_options_check(const struct command *command, const struct server_settings *settings)
{
	if (!settings->url && (settings->credentials || settings->ca_file || settings->timeout))
		cli_usage_error(command, "--credentials, --ca-file and --timeout need --server");
}

/* Returns NULL, or what is wrong. That never quotes the file. */
static const char *read_credentials(FILE *file, char ret[MAX_CREDENTIALS_BYTES])
{
	size_t size = fread(ret, 1, MAX_CREDENTIALS_BYTES, file);
	const char *line = ret;

	if (ferror(file))
		return strerror(errno);
	if (size == MAX_CREDENTIALS_BYTES)
		return "the file is longer than 1023 bytes; is it the right one?";
	if (memchr(ret, '\0', size))
		return "this is not UTF-8 text; save the file as that";
	while (size && strchr(SPACE, ret[size - 1]))
		size--;
	ret[size] = '\0';
	if (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		line += strlen(BYTE_ORDER_MARK);
	line += strspn(line, SPACE);
	if (*line == ':' || !strchr(line, ':') || strpbrk(line, "\r\n"))
		return "expected one line, USER:PASSWORD";
	memmove(ret, line, strlen(line) + 1);
	return NULL;
}

static void load_credentials(const char *path, char ret[MAX_CREDENTIALS_BYTES])
{
	FILE *file = fopen(path, "re");
	const char *problem = file ? read_credentials(file, ret) : strerror(errno);

	if (file)
		fclose(file);
	/* The path is left out too, since it may be the password, typed in the wrong place. */
	if (problem)
		exit(cli_error("cannot read the file of --credentials: %s", problem));
}

void server_options_open(const struct command *command, const struct server_settings *settings,
			 struct clickhouse *server)
{
	struct clickhouse_config config = { settings->url, settings->ca_file,
					    .timeout = settings->timeout ?: DEFAULT_TIMEOUT };
	int err;

	if (settings->credentials)
		load_credentials(settings->credentials, config.credentials);
	err = clickhouse_open(server, &config);
	if (err == -EINVAL)
		cli_usage_error(command, "%s", server->problem);
	if (err)
		exit(cli_error("%s", err == -EREMOTE ? server->problem : strerror(-err)));
}
