// SPDX-License-Identifier: MIT
#include "fleet/runs.h"

#include "fleet/tables.h"

/*
 * With the starts and the ends each sorted, a run ends wherever the next start lies beyond an end.
 * That also holds if an interval has been stored twice, so this needs no FINAL.
 */
static const char sql[] =
	"SELECT host, boot_id, first_date - shift, last_date - shift, first_date, flags FROM ("
	"SELECT host, boot_id, date - monotonic_start AS shift, flags, "
	"arraySort(groupArray(date)) AS starts, "
	"arraySort(groupArray(monotonic_end + shift)) AS ends, "
	"arrayMap((s, e) -> s > e OR (s = e AND s % (SELECT unit FROM asked) != 0), "
	"arrayPopFront(starts), arrayPopBack(ends)) AS breaks "
	"FROM " INTERVALS
	" WHERE toInt8(tier) = (SELECT asked_tier FROM asked) AND host IN asked_hosts "
	"AND utc >= (SELECT from_utc FROM asked) AND utc < (SELECT to_utc FROM asked) "
	"GROUP BY host, boot_id, shift, flags) "
	"ARRAY JOIN arrayFilter((s, b) -> b = 1, starts, arrayPushFront(breaks, 1)) AS first_date, "
	"arrayFilter((e, b) -> b = 1, ends, arrayPushBack(breaks, 1)) AS last_date "
	"ORDER BY host, boot_id, first_date - shift";

struct run_reader {
	struct clickhouse *server;
	interval_visitor *visit;
	void *context;
	size_t count;
};

static bool is_sound(const struct interval *run)
{
	return run->start >= 0 && run->start < run->end && run->end <= MAX_SERVER_DATE &&
	       run->date >= 0 && run->date < MAX_SERVER_DATE &&
	       interval_end_date(run) <= MAX_SERVER_DATE;
}

static int take_run(void *context, struct row_reader *row)
{
	struct run_reader *reader = context;
	struct interval run = {};

	take_text(row, run.boot.host, sizeof(run.boot.host));
	take_text(row, run.boot.id, sizeof(run.boot.id));
	take_number(row, &run.start);
	take_number(row, &run.end);
	take_number(row, &run.date);
	take_number(row, &run.flags);
	if (row->error)
		return row->error;
	if (!is_sound(&run))
		return -EPROTO;
	if (++reader->count > MAX_RUNS)
		return clickhouse_fail(reader->server,
				       "that time is in more than %d separate stretches; "
				       "ask for less time or fewer hosts",
				       MAX_RUNS);
	return reader->visit(reader->context, &run);
}

int fleet_runs(struct clickhouse *server, const struct row_writer *hosts, enum tier tier,
	       int64_t from, int64_t to, interval_visitor *visit, void *context)
{
	struct run_reader reader = { server, visit, context };
	struct row_writer asked = {};
	const struct external_table tables[] = {
		{ "asked_hosts", "name String", hosts },
		{ "asked", "asked_tier Int8, unit Int64, from_utc UInt32, to_utc UInt32", &asked },
		{},
	};
	int err;

	put_number(&asked, (int8_t)tier);
	put_int64(&asked, tiers[tier].ns);
	put_utc(&asked, from);
	put_utc(&asked, to);
	err = clickhouse_select(server, sql, tables, take_run, &reader);
	row_writer_done(&asked);
	return err;
}
