/* SPDX-License-Identifier: MIT */
/*
 * A client of ClickHouse's HTTP interface. It speaks only to the URL that it was given: it uses no
 * proxy and follows no redirect. Values travel as RowBinary, never in the text of a statement.
 *
 * The functions return 0, -ENOMEM, what a row's taker returned, or -EREMOTE. After -EREMOTE,
 * .problem has the cause and the remedy.
 */
#ifndef FLEET_CLICKHOUSE_H
#define FLEET_CLICKHOUSE_H

#include "fleet/rowbinary.h"

#define MAX_CREDENTIALS_BYTES 1024

struct clickhouse_config {
	const char *url;
	const char *ca_file;			 /* in place of the system's authorities, or NULL */
	char credentials[MAX_CREDENTIALS_BYTES]; /* "user:password", or "" */
	uint64_t timeout;			 /* for each request, in ns */
};

struct clickhouse {
	void *handle, *url;
	uint64_t bytes_sent;
	char problem[1024];
};

/* Sends nothing yet. Returns -EINVAL, with a .problem, for a bad URL. Close it also after an error.
 */
int clickhouse_open(struct clickhouse *server, const struct clickhouse_config *config);
void clickhouse_close(struct clickhouse *server);

/* Sets .problem, and returns -EREMOTE. */
int clickhouse_fail(struct clickhouse *server, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

int clickhouse_execute(struct clickhouse *server, const char *sql);
/* After an error, any of the rows may have been stored, but each one whole or not at all. */
int clickhouse_insert(struct clickhouse *server, const char *sql, const struct row_writer *rows);

/* A table that is sent along with a query and lasts as long. A list ends with an empty one. */
struct external_table {
	const char *name, *structure;
	const struct row_writer *rows;
};

/*
 * Takes one row of an answer. If @row has an error by the end of that, it must return the error and
 * have done nothing: it is called again when more has come. -EPROTO refuses the answer.
 */
typedef int row_taker(void *context, struct row_reader *row);

int clickhouse_select(struct clickhouse *server, const char *sql,
		      const struct external_table *tables, row_taker *take, void *context);

#endif /* FLEET_CLICKHOUSE_H */
