// SPDX-License-Identifier: MIT
#include "history/plan.h"

#include <errno.h>
#include <string.h>

#include "util/array.h"

int plan_add(struct plan *plan, enum tier tier, const struct interval *interval, void *file)
{
	if (array_reserve(&plan->candidates, &plan->capacity, plan->count + 1))
		return -ENOMEM;
	plan->candidates[plan->count++] = (struct candidate){ *interval, file, tier };
	return 0;
}

static bool is_in_one_step(const struct history_range *range, const struct interval *interval)
{
	return range_step_of(range, interval->date) ==
	       range_step_of(range, interval_end_date(interval) - 1);
}

/* Returns whether the range had to change to take @candidate whole. */
static bool make_room(struct history_range *range, const struct candidate *candidate)
{
	const struct interval *interval = &candidate->interval;
	int64_t unit = tiers[candidate->tier].ns;
	struct history_range before = *range;

	if (interval->date < range->from)
		range->from = round_date_down(interval->date, unit);
	if (interval_end_date(interval) > range->to)
		range->to = round_date_up(interval_end_date(interval), unit);
	if (!is_in_one_step(range, interval)) {
		range->step = round_date_up(range->step, unit);
		range->origin = round_date_down(range->origin, unit);
	}
	return range->from != before.from || range->to != before.to || range->step != before.step ||
	       range->origin != before.origin;
}

/*
 * From the coarsest down, takes each interval that fits and that no coarser one has covered. One
 * that does not fit is left to the finer tiers if they have all of it. Returns 1 if they have not,
 * so that the range has changed and the choice has to be made again.
 */
static int choose(struct plan *plan, struct history_range *range, const struct coverage *finer)
{
	struct coverage chosen = {};
	bool has_changed = false;
	int err = 0;

	for (size_t i = plan->count; i-- && !err;) {
		struct candidate *candidate = &plan->candidates[i];
		const struct interval *interval = &candidate->interval;
		struct history_range wider = *range;

		candidate->is_chosen = false;
		if (!interval_overlaps(interval, range->from, range->to) ||
		    coverage_has_any(&chosen, interval))
			continue;
		if (make_room(&wider, candidate)) {
			if (coverage_has_all(&finer[candidate->tier], interval))
				continue;
			*range = wider;
			has_changed = true;
		}
		candidate->is_chosen = true;
		err = coverage_add_interval(&chosen, interval);
	}
	coverage_done(&chosen);
	return err ?: has_changed;
}

static int describe_choice(const struct plan *plan, struct history_range *range)
{
	int err = 0;

	for (size_t i = 0; i < plan->count && !err; i++) {
		const struct interval *interval = &plan->candidates[i].interval;
		struct boot host = interval->boot;

		if (!plan->candidates[i].is_chosen)
			continue;
		memset(host.id, 0, sizeof(host.id));
		range->flags |= interval->flags;
		err = coverage_add(&range->dates, &host, interval->date,
				   interval_end_date(interval));
	}
	return err;
}

int plan_choose(struct plan *plan, struct history_range *range)
{
	struct coverage finer[TIERS] = {}; /* what the tiers below each one hold */
	int err = 0;

	for (size_t i = 0; i < plan->count; i++) {
		const struct candidate *candidate = &plan->candidates[i];

		for (int tier = candidate->tier + 1; tier < TIERS && !err; tier++)
			err = coverage_add_interval(&finer[tier], &candidate->interval);
	}
	while (!err && (err = choose(plan, range, finer)) > 0)
		err = 0;
	for (int tier = 0; tier < TIERS; tier++)
		coverage_done(&finer[tier]);
	return err ?: describe_choice(plan, range);
}
