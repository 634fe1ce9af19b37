// SPDX-License-Identifier: MIT
#include "fleet/query.h"

#include "attrib/span.h"
#include "fleet/choice.h"
#include "fleet/tables.h"

/* The name of one entry of a column's array. The prefix keeps it apart from the interval's. */
static void print_entry(FILE *sql, const char *before, const struct column *column,
			const char *after)
{
	fprintf(sql, "%se_%s%s%s", before, column->prefix, column->name, after);
}

static bool is_key(const struct query *query, const struct column *column)
{
	if (column->offset == offsetof(union entry, subject.pid))
		return query->by_pid;
	return column->offset < sizeof(struct subject);
}

static void print_keys(FILE *sql, const struct query *query)
{
	fputs("host", sql);
	for_each_column(&query->columns, column) {
		if (is_key(query, column))
			print_entry(sql, ", ", column, "");
	}
}

/* It only spares the server work: subjects are told apart by their names, never by this. */
static void print_fingerprint(FILE *sql, const struct query *query)
{
	fputs("cityHash64(", sql);
	print_keys(sql, query);
	fputs(")", sql);
}

static void print_value(FILE *sql, const struct query *query, const struct column *column)
{
	if (query->type == QUERY_STALLS || is_key(query, column))
		print_entry(sql, ", ", column, "");
	else if (column->type == COLUMN_SUM)
		print_entry(sql, ", sum(", column, ")");
	else if (column->type == COLUMN_MAXIMUM)
		print_entry(sql, ", max(", column, ")");
	else
		fprintf(sql, ", toInt32(if(min(e_pid) = max(e_pid), min(e_pid), %d))", NO_ID);
}

/*
 * FINAL leaves out the second copy of an interval that was sent twice. PREWHERE is tested once for
 * each interval, before its arrays are read. WHERE would be tested for each of their entries.
 */
static void print_from(FILE *sql, const struct query *query)
{
	const struct columns *columns = &query->columns;

	fputs(" FROM " INTERVALS " FINAL", sql);
	for_each_column(columns, column) {
		fputs(column == columns->of ? " ARRAY JOIN " : ", ", sql);
		print_column(sql, columns, column);
		print_entry(sql, " AS ", column, "");
	}
	fprintf(sql, " PREWHERE %s", choice_condition);
	if (!query->only_wanted)
		return;
	fputs(" WHERE ", sql);
	print_fingerprint(sql, query);
	fputs(" IN wanted", sql);
}

void print_query(FILE *sql, const void *context)
{
	const struct query *query = context;

	fputs("SELECT host, ", sql);
	if (query->type == QUERY_NAMES)
		print_fingerprint(sql, query);
	else
		fputs(query->type == QUERY_SUMS ? "max(date)" : "boot_id", sql);
	for_each_column(&query->columns, column)
		print_value(sql, query, column);
	print_from(sql, query);

	if (query->type == QUERY_STALLS) {
		fprintf(sql, " ORDER BY e_time DESC, e_date, host, e_vcpu_tid LIMIT %d",
			query->has_many_stalls ? MANY_STALLS : FEW_STALLS);
		/* ClickHouse 18 leaves FINAL's columns in its own shard's rows, and then fails. */
		fputs(" SETTINGS prefer_localhost_replica = 0", sql);
		return;
	}
	fputs(" GROUP BY ", sql);
	print_keys(sql, query);
	if (query->by_step)
		fprintf(sql, ", %s", choice_step);
}
