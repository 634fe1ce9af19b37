// SPDX-License-Identifier: MIT
#include "fleet/push.h"

#include <stdlib.h>
#include <string.h>

#include "fleet/columns.h"
#include "fleet/runs.h"
#include "fleet/tables.h"
#include "history/coverage.h"
#include "history/directory.h"
#include "history/file.h"
#include "util/array.h"

/* Large enough to spare the server merges, and small enough to repeat after a failure. */
#define INSERT_BYTES (16 << 20)

struct pusher {
	struct push *push;
	char *insert;

	/* Of the tier that is being sent. */
	enum tier tier;
	int64_t first_date;   /* from which on the server is asked */
	struct map asked;     /* the hosts that it has been asked about, as struct boot */
	struct coverage held; /* what it has of those */

	struct interval *intervals; /* of the file that is being read */
	size_t interval_count, interval_capacity;
	union entry *entries; /* of one interval and kind */
	size_t entry_count, entry_capacity;

	struct row_writer batch;
	uint64_t batched;
};

static int note_run(void *held, const struct interval *run)
{
	return coverage_add_interval(held, run);
}

static int ask_about_host(struct pusher *pusher, const char *host)
{
	struct row_writer hosts = {};
	struct boot key = {};
	int err;

	memcpy(key.host, host, sizeof(key.host));
	if (map_find(&pusher->asked, &key))
		return 0;
	if (!map_get(&pusher->asked, &key))
		return -ENOMEM;
	put_text(&hosts, host);
	err = fleet_runs(pusher->push->server, &hosts, pusher->tier, pusher->first_date,
			 MAX_SERVER_DATE, note_run, &pusher->held);
	row_writer_done(&hosts);
	return err;
}

static void print_insert(FILE *sql, const void *unused)
{
	fputs("INSERT INTO " INTERVALS " (" INTERVAL_COLUMNS, sql);
	for (int kind = 0; kind < SUBJECT_KINDS; kind++) {
		struct columns columns = columns_of(kind);

		print_columns(sql, &columns);
	}
	fputs(") FORMAT RowBinary", sql);
}

static int send_batch(struct pusher *pusher)
{
	int err = 0;

	if (pusher->batch.size)
		err = clickhouse_insert(pusher->push->server, pusher->insert, &pusher->batch);
	if (!err)
		pusher->push->sent[pusher->tier] += pusher->batched;
	pusher->batched = 0;
	pusher->batch.size = 0;
	return err;
}

static int add_entry(struct pusher *pusher, const union entry *entry)
{
	if (array_reserve(&pusher->entries, &pusher->entry_capacity, pusher->entry_count + 1))
		return -ENOMEM;
	pusher->entries[pusher->entry_count++] = *entry;
	return 0;
}

static int add_row(void *pusher, const struct subject *subject, const struct measures *measures)
{
	return add_entry(pusher, &(union entry){ .subject = *subject, .measures = *measures });
}

static int add_stall(void *pusher, const struct stall_row *stall)
{
	return add_entry(pusher, &(union entry){ .stall = *stall });
}

/* Adds all of it to the batch, or nothing. */
static int batch_interval(struct pusher *pusher, struct history_file *file,
			  const struct interval *interval)
{
	size_t size = pusher->batch.size;
	int err = 0;

	put_interval(&pusher->batch, pusher->tier, interval);
	for (int kind = 0; kind < SUBJECT_KINDS && !err; kind++) {
		struct columns columns = columns_of(kind);

		pusher->entry_count = 0;
		if (kind == SUBJECT_STALL)
			err = history_file_stalls(file, interval->id, add_stall, pusher);
		else
			err = history_file_rows(file, &interval->id, 1, kind, add_row, pusher);
		put_entries(&pusher->batch, &columns, pusher->entries, pusher->entry_count);
	}
	if (err) {
		pusher->batch.size = size;
		return err;
	}
	pusher->batched++;
	return pusher->batch.error ?: coverage_add_interval(&pusher->held, interval);
}

static int list_interval(void *context, const struct interval *interval)
{
	struct pusher *pusher = context;

	if (array_reserve(&pusher->intervals, &pusher->interval_capacity,
			  pusher->interval_count + 1))
		return -ENOMEM;
	pusher->intervals[pusher->interval_count++] = *interval;
	return 0;
}

static int push_interval(struct pusher *pusher, struct history_file *file,
			 const struct interval *interval)
{
	int err;

	if (interval_end_date(interval) > MAX_SERVER_DATE || interval->end > MAX_SERVER_DATE)
		return PUSH_TOO_LATE;
	if (interval->date < pusher->first_date)
		return 0;
	err = ask_about_host(pusher, interval->boot.host);
	/* Any overlap is enough: a file that was rebuilt may cut the same time differently. */
	if (err || coverage_has_any(&pusher->held, interval))
		return err;
	err = batch_interval(pusher, file, interval);
	return !err && pusher->batch.size >= INSERT_BYTES ? send_batch(pusher) : err;
}

static int push_file(struct pusher *pusher, const struct file_name *name)
{
	struct file_path path = history_path(pusher->push->directory, name);
	struct history_file *file = NULL;
	int err = history_file_open(path.text, false, &file);

	/* The list is taken first, so that no transaction is open while we wait for the server. */
	pusher->interval_count = 0;
	if (!err)
		err = history_file_intervals(file, list_interval, pusher);
	for (size_t i = 0; i < pusher->interval_count && !err; i++)
		err = push_interval(pusher, file, &pusher->intervals[i]);
	history_file_close(file);
	if (err == -EREMOTE || err == -ENOMEM)
		return err;
	/* A file that has expired since it was listed is no fault. */
	if (err && err != -ENOENT)
		pusher->push->skipped(path.text, err);
	/* A file lies in at most two of the table's partitions, and servers limit those of an
	 * insert. */
	return send_batch(pusher);
}

static int push_tier(struct pusher *pusher, enum tier tier, const struct file_name *names,
		     size_t count)
{
	int64_t wanted = tier == TIER_MINUTES ? pusher->push->first_minute : 0;
	int err = 0;

	pusher->tier = tier;
	for (const struct file_name *name = names; name < names + count && !err; name++) {
		if (name->tier != tier || name->is_corrupt ||
		    name->date + tiers[tier].file_ns <= wanted)
			continue;
		/* The files come by date, so what the server has from before this one is no matter.
		 */
		if (!map_count(&pusher->asked))
			pusher->first_date = name->date > wanted ? name->date : wanted;
		err = push_file(pusher, name);
	}
	map_clear(&pusher->asked);
	coverage_done(&pusher->held);
	return err;
}

int fleet_push(struct push *push)
{
	struct pusher pusher = { push, .asked = MAP_OF(struct boot, char) };
	struct file_name *names;
	size_t count;
	int err = history_list(push->directory, &names, &count);

	if (err)
		return err;
	if (!count) {
		free(names);
		return -ENODATA;
	}
	pusher.insert = sql_of(print_insert, NULL);
	err = pusher.insert ? fleet_create_tables(push->server) : -ENOMEM;
	/* The hours answer most questions, and are a sixtieth of the work. */
	for (int tier = TIER_HOURS; tier >= TIER_MINUTES && !err; tier--)
		err = push_tier(&pusher, tier, names, count);

	free(names);
	free(pusher.insert);
	free(pusher.intervals);
	free(pusher.entries);
	row_writer_done(&pusher.batch);
	return err;
}
