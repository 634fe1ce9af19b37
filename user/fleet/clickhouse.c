// SPDX-License-Identifier: MIT
#include "fleet/clickhouse.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "fleet/libcurl.h"
#include "util/util.h"

#define MAX_ANSWER_GIB	    2
#define MAX_COMPLAINT_BYTES 600
#define CONNECT_SECONDS	    10L
#define HTTP_OK		    200

/* From ClickHouse's ErrorCodes.cpp. */
enum {
	UNKNOWN_TABLE = 60,
	UNKNOWN_DATABASE = 81,
	READONLY = 164,
	UNKNOWN_USER = 192,
	WRONG_PASSWORD = 193,
	REQUIRED_PASSWORD = 194,
	MEMORY_LIMIT_EXCEEDED = 241,
	ALL_CONNECTION_TRIES_FAILED = 279,
	ACCESS_DENIED = 497,
	AUTHENTICATION_FAILED = 516,
};

struct request {
	struct clickhouse *server;
	CURLU *url;
	row_taker *take; /* NULL if the answer should be empty */
	void *context;
	struct row_writer held; /* the start of a row, or of the server's complaint */
	uint64_t received;
	int error;
};

int clickhouse_fail(struct clickhouse *server, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(server->problem, sizeof(server->problem), format, arguments);
	va_end(arguments);
	return -EREMOTE;
}

static bool url_has(CURLU *url, CURLUPart part)
{
	char *text = NULL;
	bool has = !curl.url_get(url, part, &text, 0);

	curl.free(text);
	return has;
}

/* The messages do not repeat the URL, since a password may have been put in it. */
static int parse_url(struct clickhouse *server, const char *text)
{
	bool is_http = !strncasecmp(text, "http://", 7) || !strncasecmp(text, "https://", 8);

	if (!is_http || curl.url_set(server->url, CURLUPART_URL, text, 0))
		clickhouse_fail(server,
				"--server takes a URL such as https://clickhouse.example:8443");
	else if (strchr(text, '@') || url_has(server->url, CURLUPART_QUERY))
		clickhouse_fail(server,
				"the URL may have no '@' or '?'; "
				"put the user and the password in a file, for --credentials");
	return *server->problem ? -EINVAL : 0;
}

static long status_of(struct clickhouse *server)
{
	long status = 0;

	curl.easy_getinfo(server->handle, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

static int take_rows(struct request *request)
{
	struct row_writer *held = &request->held;
	struct row_reader rows = { held->bytes, held->bytes + held->size };

	while (rows.at < rows.end) {
		struct row_reader row = rows;
		int err = request->take ? request->take(request->context, &row) : -EPROTO;

		if (row.error == -ENODATA)
			break;
		if (err)
			return err;
		rows = row;
	}
	held->size = rows.end - rows.at;
	memmove(held->bytes, rows.at, held->size);
	return 0;
}

static size_t receive(char *bytes, size_t one, size_t size, void *context)
{
	struct request *request = context;

	request->received += size;
	put_bytes(&request->held, bytes, size);
	if (request->held.error)
		request->error = request->held.error;
	else if (status_of(request->server) != HTTP_OK)
		return request->received > MAX_COMPLAINT_BYTES ? 0 : size;
	else if (request->received > (uint64_t)MAX_ANSWER_GIB << 30)
		request->error = clickhouse_fail(
			request->server,
			"the answer is larger than %d GiB; ask for less time, fewer hosts or longer steps",
			MAX_ANSWER_GIB);
	else if (size)
		request->error = take_rows(request);
	return request->error ? 0 : size;
}

int clickhouse_open(struct clickhouse *server, const struct clickhouse_config *config)
{
	const char *missing = libcurl_load();
	CURL *handle;
	int failed;

	*server = (struct clickhouse){};
	if (missing)
		return clickhouse_fail(server, "%s; install libcurl", missing);
	server->handle = handle = curl.easy_init();
	server->url = curl.url();
	if (!handle || !server->url)
		return -ENOMEM;
	failed = curl.easy_setopt(handle, CURLOPT_PROXY, "") ||
		 curl.easy_setopt(handle, CURLOPT_USERAGENT, "ptwho") ||
		 curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive) ||
		 curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS) ||
		 curl.easy_setopt(handle, CURLOPT_TIMEOUT_MS,
				  (long)min_u64(config->timeout / NSEC_PER_MSEC + 1, INT32_MAX));
	if (!failed && *config->credentials)
		failed = curl.easy_setopt(handle, CURLOPT_USERPWD, config->credentials);
	if (!failed && config->ca_file) {
		failed = curl.easy_setopt(handle, CURLOPT_CAINFO, config->ca_file);
		/* This fails only where the TLS library has no such directory to turn off. */
		(void)curl.easy_setopt(handle, CURLOPT_CAPATH, NULL);
	}
	return failed ? -ENOMEM : parse_url(server, config->url);
}

void clickhouse_close(struct clickhouse *server)
{
	if (server->handle)
		curl.easy_cleanup(server->handle);
	if (server->url)
		curl.url_cleanup(server->url);
	server->handle = server->url = NULL;
}

static const char *remedy_for_refusal(long status, long code)
{
	switch (code) {
	case UNKNOWN_TABLE:
	case UNKNOWN_DATABASE:
		return "the server lacks ptwho's tables; run 'ptwho push --create' against it, and against each shard of a cluster";
	case READONLY:
	case ACCESS_DENIED:
		return "the account may not do that; push needs to insert and select, and history to select, with readonly = 2 at most";
	case UNKNOWN_USER:
	case WRONG_PASSWORD:
	case REQUIRED_PASSWORD:
	case AUTHENTICATION_FAILED:
		return "the server refuses the account; check the file of --credentials";
	case MEMORY_LIMIT_EXCEEDED:
		return "the server ran out of memory; ask for less, or raise its max_memory_usage";
	case ALL_CONNECTION_TRIES_FAILED:
		return "a shard does not answer; try again when it is back";
	}
	if (status / 100 == 3)
		return "the server redirects, which is not followed; give the final URL";
	if (status == 401 || status == 403)
		return "the server refuses the account; check the file of --credentials";
	return code ? "the server failed; see its log" : "is this ClickHouse's HTTP port?";
}

static int explain_refusal(struct request *request, long status)
{
	char text[MAX_COMPLAINT_BYTES] = "";

	if (request->held.size)
		memcpy(text, request->held.bytes, min_u64(request->held.size, sizeof(text) - 1));
	text[strcspn(text, "\r\n")] = '\0';
	return clickhouse_fail(request->server, "%s (HTTP %ld%s%s)",
			       remedy_for_refusal(status, strncmp(text, "Code: ", 6) ?
								  0 :
								  strtol(text + 6, NULL, 10)),
			       status, *text ? ": " : "", text);
}

static const char *remedy_for_transfer(CURLcode code)
{
	switch (code) {
	case CURLE_PEER_FAILED_VERIFICATION:
		return "check the name in the URL, and give a private authority with --ca-file";
	case CURLE_SSL_CACERT_BADFILE:
		return "--ca-file takes a file of certificates in PEM";
	case CURLE_OPERATION_TIMEDOUT:
		return "check the server, or allow more with --timeout";
	default:
		return "check the URL and the server, and try again";
	}
}

static void add_parameter(struct request *request, const char *name, const char *suffix,
			  const char *value)
{
	char *pair;

	if (!request->url || asprintf(&pair, "%s%s=%s", name, suffix, value) < 0) {
		request->error = -ENOMEM;
		return;
	}
	if (curl.url_set(request->url, CURLUPART_QUERY, pair, CURLU_APPENDQUERY | CURLU_URLENCODE))
		request->error = -ENOMEM;
	free(pair);
}

static struct request new_request(struct clickhouse *server)
{
	struct request request = { server, curl.url_dup(server->url) };

	/* Otherwise a late error would follow the status 200, in the middle of the rows. */
	add_parameter(&request, "wait_end_of_query", "", "1");
	return request;
}

static int transfer(struct request *request)
{
	struct clickhouse *server = request->server;
	char detail[CURL_ERROR_SIZE] = "";
	CURLcode code;
	long status;

	curl.easy_setopt(server->handle, CURLOPT_CURLU, request->url);
	curl.easy_setopt(server->handle, CURLOPT_WRITEDATA, request);
	curl.easy_setopt(server->handle, CURLOPT_ERRORBUFFER, detail);
	code = curl.easy_perform(server->handle);
	curl.easy_setopt(server->handle, CURLOPT_ERRORBUFFER, NULL);
	status = status_of(server);

	if (status > HTTP_OK)
		return explain_refusal(request, status);
	if (request->error == -EPROTO || (!code && request->held.size))
		return clickhouse_fail(
			server, "the answer makes no sense; "
				"is this ClickHouse, and are its tables those of 'ptwho push'?");
	if (code && !request->error)
		return clickhouse_fail(server, "%s; %s",
				       *detail ? detail : curl.easy_strerror(code),
				       remedy_for_transfer(code));
	return request->error;
}

/* Sends @request, unless making it has failed, and frees it. */
static int perform(struct request *request)
{
	int err = request->error ?: transfer(request);

	curl.easy_setopt(request->server->handle, CURLOPT_CURLU, NULL);
	curl.url_cleanup(request->url);
	row_writer_done(&request->held);
	return err;
}

static int post(struct request *request, const void *body, size_t size)
{
	curl.easy_setopt(request->server->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
	curl.easy_setopt(request->server->handle, CURLOPT_POSTFIELDS, body);
	return perform(request);
}

int clickhouse_execute(struct clickhouse *server, const char *sql)
{
	struct request request = new_request(server);

	return post(&request, sql, strlen(sql));
}

int clickhouse_insert(struct clickhouse *server, const char *sql, const struct row_writer *rows)
{
	struct curl_slist type = { "Content-Type: application/octet-stream" };
	struct curl_slist headers = { "Content-Encoding: deflate", &type };
	struct request request = new_request(server);
	uLongf size = compressBound(rows->size);
	Bytef *body = malloc(size);
	int err;

	if (rows->error || !body || compress2(body, &size, rows->bytes, rows->size, Z_BEST_SPEED))
		request.error = -ENOMEM;
	add_parameter(&request, "query", "", sql);
	/* A Distributed table would otherwise queue the rows, and the next push not see them. */
	add_parameter(&request, "insert_distributed_sync", "", "1");
	curl.easy_setopt(server->handle, CURLOPT_HTTPHEADER, &headers);
	err = post(&request, body, size);
	curl.easy_setopt(server->handle, CURLOPT_HTTPHEADER, NULL);
	if (!err)
		server->bytes_sent += size;
	free(body);
	return err;
}

static void attach(struct request *request, curl_mime *form, const struct external_table *table)
{
	curl_mimepart *part = curl.mime_addpart(form);
	const char *bytes = (const char *)table->rows->bytes ?: "";

	add_parameter(request, table->name, "_structure", table->structure);
	add_parameter(request, table->name, "_format", "RowBinary");
	if (table->rows->error || !part || curl.mime_name(part, table->name) ||
	    curl.mime_filename(part, table->name) || curl.mime_data(part, bytes, table->rows->size))
		request->error = -ENOMEM;
}

int clickhouse_select(struct clickhouse *server, const char *sql,
		      const struct external_table *tables, row_taker *take, void *context)
{
	struct request request = new_request(server);
	curl_mime *form;
	int err;

	request.take = take;
	request.context = context;
	add_parameter(&request, "default_format", "", "RowBinary");
	/* A row is a whole interval. The default of 65,536 of them would fill the server's memory.
	 */
	add_parameter(&request, "max_block_size", "", "64");
	if (!tables)
		return post(&request, sql, strlen(sql));

	form = curl.mime_init(server->handle);
	add_parameter(&request, "query", "", sql);
	for (; tables->name; tables++)
		attach(&request, form, tables);
	curl.easy_setopt(server->handle, CURLOPT_MIMEPOST, form);
	err = perform(&request);
	curl.easy_setopt(server->handle, CURLOPT_MIMEPOST, NULL);
	curl.mime_free(form);
	return err;
}
