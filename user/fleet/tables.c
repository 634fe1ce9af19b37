// SPDX-License-Identifier: MIT
#include "fleet/tables.h"

#include <errno.h>
#include <stdlib.h>

#include "fleet/columns.h"
#include "util/util.h"

char *sql_of(void (*print)(FILE *sql, const void *context), const void *context)
{
	char *text = NULL;
	size_t size;
	FILE *sql = open_memstream(&text, &size);
	bool failed;

	if (!sql)
		return NULL;
	print(sql, context);
	failed = ferror(sql);
	if (!fclose(sql) && !failed)
		return text;
	free(text);
	return NULL;
}

void put_utc(struct row_writer *to, int64_t date)
{
	uint32_t seconds = date < 0 ? 0 : min_u64(date, MAX_SERVER_DATE) / NSEC_PER_SEC;

	put_number(to, seconds);
}

void put_interval(struct row_writer *to, enum tier tier, const struct interval *interval)
{
	put_number(to, (int8_t)tier);
	put_text(to, interval->boot.host);
	put_text(to, interval->boot.id);
	put_int64(to, interval->start);
	put_int64(to, interval->end);
	put_int64(to, interval->date);
	put_int64(to, interval->flags);
	put_utc(to, interval->date);
}

/*
 * An interval that was sent twice has the same key both times, so merges and FINAL keep one of the
 * two. A busy host's row has some 300 kB. Hence the small granules, and merges that take one column
 * at a time: by default they would hold 8,192 whole rows in memory.
 */
static void print_create(FILE *sql, const void *table)
{
	fprintf(sql,
		"CREATE TABLE IF NOT EXISTS %s (tier Enum8('minutes' = 1, 'hours' = 2), "
		"host String, boot_id String, monotonic_start Int64, monotonic_end Int64, "
		"date Int64, flags Int64, utc DateTime('UTC')",
		(const char *)table);
	for (int kind = 0; kind < SUBJECT_KINDS; kind++) {
		struct columns columns = columns_of(kind);

		fputs(", ", sql);
		print_definition(sql, &columns);
	}
	fputs(") ENGINE = ReplacingMergeTree PARTITION BY (tier, toMonday(utc)) "
	      "ORDER BY (tier, host, utc, date, boot_id, monotonic_start, monotonic_end) "
	      "SETTINGS index_granularity = 16, vertical_merge_algorithm_min_rows_to_activate = 256",
	      sql);
}

static int take_truth(void *truth, struct row_reader *row)
{
	take_number(row, (uint8_t *)truth);
	return row->error;
}

static int ask(struct clickhouse *server, const char *sql, bool *ret)
{
	uint8_t truth = UINT8_MAX;
	int err = clickhouse_select(server, sql, NULL, take_truth, &truth);

	*ret = truth;
	/* Anything else that says 200 to every request would seem to have stored the history. */
	if (!err && truth > 1)
		return clickhouse_fail(server,
				       "there is no answer; is this ClickHouse's HTTP port?");
	return err;
}

int fleet_create_tables(struct clickhouse *server)
{
	bool exists, is_shard;
	char *create;
	int err;

	/* Asking first lets an account that may only insert and select get by. */
	err = ask(
		server,
		"SELECT count() > 0 FROM system.tables WHERE database = 'ptwho' AND name = 'intervals'",
		&exists);
	if (err || exists)
		return err;
	err = ask(server, "SELECT count() > 0 FROM system.clusters WHERE cluster = 'ptwho'",
		  &is_shard);
	if (!err)
		err = clickhouse_execute(server, "CREATE DATABASE IF NOT EXISTS ptwho");
	if (err)
		return err;
	create = sql_of(print_create, is_shard ? "ptwho.shard" : INTERVALS);
	err = create ? clickhouse_execute(server, create) : -ENOMEM;
	free(create);
	if (err || !is_shard)
		return err;
	return clickhouse_execute(server,
				  "CREATE TABLE IF NOT EXISTS " INTERVALS " AS ptwho.shard "
				  "ENGINE = Distributed(ptwho, ptwho, shard, sipHash64(host))");
}
