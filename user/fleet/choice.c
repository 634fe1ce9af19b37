// SPDX-License-Identifier: MIT
#include "fleet/choice.h"

#include <stdlib.h>

#include "fleet/runs.h"
#include "fleet/tables.h"
#include "history/plan.h"
#include "util/util.h"

#define HOUR (tiers[TIER_HOURS].ns)

/* Only minutes that lack their hours for weeks come near this. */
#define MAX_EXCEPTION_HOURS 20000

#define ASKED(name) "(SELECT " #name " FROM asked)"

/* clang-format off */
/* The terms with "utc" let the server use its index, so that it passes over the other tier. */
const char choice_condition[] =
	"host IN asked_hosts AND utc >= " ASKED(from_utc) " AND utc < " ASKED(to_utc) " "
	"AND date >= " ASKED(from_date) " AND date < " ASKED(to_date) " "
	"AND ((toInt8(tier), host, utc, boot_id, monotonic_start) IN listed "
	"OR (host, boot_id, intDiv(toUInt32(utc), 3600)) NOT IN exceptions "
	"AND (tier = 'hours' AND utc >= " ASKED(from_hour) " AND utc < " ASKED(to_hour) " "
	"OR tier = 'minutes' AND (utc < " ASKED(from_hour) " OR utc >= " ASKED(to_hour) ")))";

/* Without the aliases, ClickHouse 18 gives this one name on a shard and looks for another. */
const char choice_step[] =
	"intDiv(date - (" ASKED(first_step) " AS origin), " ASKED(step) " AS step_length)";
/* clang-format on */

struct chooser {
	const struct history_range *range;
	struct plan plan;
	enum tier tier;		    /* of the runs that are coming */
	struct coverage summed;	    /* the time that the hours hold */
	int64_t from_hour, to_hour; /* between these dates, the rule takes the hours */
	struct coverage exceptions; /* of dates, in whole hours */
};

static void cut_at(int64_t date, const struct interval *run, int64_t *end)
{
	if (date > run->date && date < *end)
		*end = date;
}

/*
 * A run is chosen or left as a whole, so it is cut wherever the choice may change: around the
 * range's ends, however those get rounded, and where the hours begin or cease to hold its time.
 */
static int64_t next_cut(const struct chooser *chooser, enum tier tier, const struct interval *run)
{
	const struct stretch *summed = coverage_find(&chooser->summed, &run->boot, run->start);
	int64_t end = interval_end_date(run), shift = run->date - run->start;

	for (int unit = tier; unit < TIERS; unit++) {
		cut_at(round_date_down(chooser->range->from, tiers[unit].ns), run, &end);
		cut_at(round_date_up(chooser->range->from, tiers[unit].ns), run, &end);
		cut_at(round_date_down(chooser->range->to, tiers[unit].ns), run, &end);
		cut_at(round_date_up(chooser->range->to, tiers[unit].ns), run, &end);
	}
	if (summed && tier == TIER_MINUTES) {
		cut_at(round_date_down(summed->start + shift, tiers[tier].ns), run, &end);
		cut_at(round_date_up(summed->end + shift, tiers[tier].ns), run, &end);
	}
	return end;
}

static int add_pieces(struct chooser *chooser, const struct candidate *run, struct plan *to)
{
	struct interval piece = run->interval;
	int err = 0;

	while (piece.start < run->interval.end && !err) {
		int64_t cut = next_cut(chooser, run->tier, &piece);

		piece.end = piece.start + (cut - piece.date);
		err = plan_add(to, run->tier, &piece, NULL);
		piece.start = piece.end;
		piece.end = run->interval.end;
		piece.date = cut;
	}
	return err;
}

static int add_run(void *context, const struct interval *run)
{
	struct chooser *chooser = context;
	int err = plan_add(&chooser->plan, chooser->tier, run, NULL);

	if (err || chooser->tier != TIER_HOURS)
		return err;
	return coverage_add_interval(&chooser->summed, run);
}

static int find_candidates(struct chooser *chooser, struct clickhouse *server,
			   const struct row_writer *hosts)
{
	int64_t from = round_date_down(chooser->range->from, HOUR);
	int64_t to = round_date_up(chooser->range->to, HOUR);
	struct plan pieces = {};
	int err = 0;

	for (chooser->tier = TIER_MINUTES; chooser->tier < TIERS && !err; chooser->tier++)
		err = fleet_runs(server, hosts, chooser->tier, from, to, add_run, chooser);
	for (size_t i = 0; i < chooser->plan.count && !err; i++)
		err = add_pieces(chooser, &chooser->plan.candidates[i], &pieces);
	free(chooser->plan.candidates);
	chooser->plan = pieces;
	return err;
}

static void put_rule(struct chooser *chooser, struct row_writer *to)
{
	const struct history_range *range = chooser->range;

	if (!range->step || (range->step % HOUR == 0 && range->origin % HOUR == 0)) {
		chooser->from_hour = round_date_up(range->from, HOUR);
		chooser->to_hour = round_date_down(range->to, HOUR);
	}
	put_int64(to, range->from);
	put_int64(to, range->to);
	put_int64(to, range->origin + range_step_of(range, range->from));
	put_int64(to, range->step);
	put_utc(to, range->from);
	put_utc(to, round_date_up(range->to, NSEC_PER_SEC));
	put_utc(to, chooser->from_hour);
	put_utc(to, chooser->to_hour);
}

static int note_exception(struct chooser *chooser, const struct candidate *candidate)
{
	const struct interval *run = &candidate->interval;
	bool is_for_hours = run->date >= chooser->from_hour && run->date < chooser->to_hour;
	bool follows_rule = is_for_hours == (candidate->tier == TIER_HOURS);

	if (candidate->is_chosen == follows_rule ||
	    !interval_overlaps(run, chooser->range->from, chooser->range->to))
		return 0;
	return coverage_add(&chooser->exceptions, &run->boot, round_date_down(run->date, HOUR),
			    round_date_up(interval_end_date(run), HOUR));
}

static void put_exception(struct row_writer *to, const struct stretch *stretch)
{
	for (int64_t date = stretch->start; date < stretch->end; date += HOUR) {
		put_text(to, stretch->boot.host);
		put_text(to, stretch->boot.id);
		put_number(to, (uint32_t)(date / HOUR));
	}
}

/* Lists those intervals of @candidate that lie in an exception. */
static void put_listed(const struct chooser *chooser, const struct candidate *candidate,
		       struct row_writer *to)
{
	const struct interval *run = &candidate->interval;
	const struct stretch *exception;
	int64_t date = run->date;

	while ((exception = coverage_find(&chooser->exceptions, &run->boot, date))) {
		if (date < exception->start)
			date = exception->start;
		if (date >= interval_end_date(run))
			return;
		put_number(to, (int8_t)candidate->tier);
		put_text(to, run->boot.host);
		put_utc(to, date);
		put_text(to, run->boot.id);
		put_int64(to, run->start + (date - run->date));
		date = round_date_up(date + 1, tiers[candidate->tier].ns);
	}
}

static int put_choice(struct chooser *chooser, struct clickhouse *server, struct choice *choice)
{
	const struct plan *plan = &chooser->plan;
	int64_t hours = 0;
	int err = 0;

	choice->rule.size = choice->exceptions.size = choice->listed.size = 0;
	put_rule(chooser, &choice->rule);
	for (size_t i = 0; i < plan->count && !err; i++)
		err = note_exception(chooser, &plan->candidates[i]);
	for (size_t i = 0; i < chooser->exceptions.count; i++) {
		const struct stretch *exception = &chooser->exceptions.stretches[i];

		hours += (exception->end - exception->start) / HOUR;
		if (hours > MAX_EXCEPTION_HOURS)
			return clickhouse_fail(
				server,
				"for more than %d of the hosts' hours the server has only minutes; "
				"push their hours, or ask for less time or fewer hosts",
				MAX_EXCEPTION_HOURS);
		put_exception(&choice->exceptions, exception);
	}
	for (size_t i = 0; i < plan->count; i++) {
		if (plan->candidates[i].is_chosen)
			put_listed(chooser, &plan->candidates[i], &choice->listed);
	}
	return err;
}

int choice_make(struct choice *choice, struct clickhouse *server, const struct row_writer *hosts,
		struct history_range *range)
{
	struct chooser chooser = { range };
	int err = find_candidates(&chooser, server, hosts);

	if (!err)
		err = plan_choose(&chooser.plan, range);
	if (!err)
		err = put_choice(&chooser, server, choice);
	free(chooser.plan.candidates);
	coverage_done(&chooser.summed);
	coverage_done(&chooser.exceptions);
	return err;
}

int choice_select(const struct choice *choice, struct clickhouse *server, const char *sql,
		  const struct row_writer *hosts, const struct row_writer *wanted, row_taker *take,
		  void *context)
{
	const struct external_table tables[] = {
		{ "asked_hosts", "name String", hosts },
		{ "asked",
		  "from_date Int64, to_date Int64, first_step Int64, step Int64, "
		  "from_utc UInt32, to_utc UInt32, from_hour UInt32, to_hour UInt32",
		  &choice->rule },
		{ "exceptions", "host String, boot_id String, hour UInt32", &choice->exceptions },
		{ "listed",
		  "tier Int8, host String, utc DateTime, boot_id String, monotonic_start Int64",
		  &choice->listed },
		{ "wanted", "fingerprint UInt64", wanted },
		{},
	};

	return clickhouse_select(server, sql, tables, take, context);
}

void choice_done(struct choice *choice)
{
	row_writer_done(&choice->rule);
	row_writer_done(&choice->exceptions);
	row_writer_done(&choice->listed);
}
