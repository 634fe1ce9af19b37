// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "stats/overview.h"
#include "util/array.h"
#include "util/util.h"

/*
 * The rows that one grain keeps; the rest become ACTOR_OTHERS. It is small enough that, with the
 * causes of loss, all CPUs fit in OVERVIEW_SEGMENTS once one grain covers the whole time.
 */
#define ROWS_PER_GRAIN 12

#define COARSEST_GRAIN (1ull << 62)

static int append(struct strip *strip, uint32_t actor, uint64_t length)
{
	if (!length)
		return 0;
	strip->end += length;
	if (strip->count && strip->segments[strip->count - 1].actor == actor) {
		strip->segments[strip->count - 1].length += length;
		return 0;
	}
	if (array_reserve(&strip->segments, &strip->room, strip->count + 1))
		return -ENOMEM;
	strip->segments[strip->count++] = (struct segment){ length, actor };
	return 0;
}

static int compare_actors(const void *left, const void *right)
{
	const struct segment *a = left, *b = right;

	return a->actor < b->actor ? -1 : a->actor > b->actor;
}

static int compare_lengths(const void *left, const void *right)
{
	const struct segment *a = left, *b = right;

	return a->length == b->length ? compare_actors(a, b) : a->length > b->length ? -1 : 1;
}

/* Appends one grain's segments to @to, merged into one for each actor, and empties @grain. */
static int sum_grain(struct strip *grain, struct strip *to, size_t max_rows)
{
	size_t count = 0, rows = 0;
	uint64_t others = 0;
	int err = 0;

	if (grain->count > 1)
		qsort(grain->segments, grain->count, sizeof(struct segment), compare_actors);
	for (size_t i = 0; i < grain->count; i++) {
		if (count && grain->segments[count - 1].actor == grain->segments[i].actor)
			grain->segments[count - 1].length += grain->segments[i].length;
		else
			grain->segments[count++] = grain->segments[i];
	}
	if (count > max_rows)
		qsort(grain->segments, count, sizeof(struct segment), compare_lengths);

	for (const struct segment *sum = grain->segments; !err && count; sum++, count--) {
		if (sum->actor == ACTOR_OTHERS ||
		    (sum->actor >= ACTOR_FIRST_ROW && ++rows > max_rows))
			others += sum->length;
		else
			err = append(to, sum->actor, sum->length);
	}
	grain->count = 0;
	return err ?: append(to, ACTOR_OTHERS, others);
}

static int coarsen_strip(struct strip *strip, uint64_t grain, size_t max_rows)
{
	struct strip out = { strip->start, strip->start }, open = out;
	int err = 0;

	for (size_t i = 0; i < strip->count && !err; i++) {
		struct segment left = strip->segments[i];

		while (left.length && !err) {
			uint64_t room = grain - (open.end & (grain - 1));
			uint64_t part = min_u64(left.length, room);

			/* Take a run of whole grains with a single actor in one step. */
			if (room == grain && left.length > grain)
				part = left.length & ~(grain - 1);
			left.length -= part;
			err = append(&open, left.actor, part);
			if (!err && part >= room)
				err = sum_grain(&open, &out, max_rows);
		}
	}
	if (!err)
		err = sum_grain(&open, &out, max_rows);
	free(open.segments);
	free(strip->segments);
	*strip = out;
	return err;
}

static int coarsen(struct overview *overview)
{
	size_t max_rows = overview->grain == COARSEST_GRAIN ? 0 : ROWS_PER_GRAIN;
	int err = 0;

	overview->segments = 0;
	for (struct strip *strip = overview->strips;
	     !err && strip < overview->strips + PTWHO_MAX_CPUS; strip++) {
		if (strip->count)
			err = coarsen_strip(strip, overview->grain, max_rows);
		overview->segments += strip->count;
	}
	return err;
}

int overview_finish(struct overview *overview)
{
	int err = overview->grain > 1 ? coarsen(overview) : 0;

	while (!err && overview->segments > OVERVIEW_SEGMENTS && overview->grain < COARSEST_GRAIN) {
		overview->grain *= 2;
		err = coarsen(overview);
	}
	return err;
}

static int find_actor(struct overview *overview, const struct identity *who, uint64_t *ret)
{
	const struct row *row;

	if (who->where == WHERE_UNKNOWN) {
		*ret = ACTOR_FIRST_CAUSE + who->cause;
		return 0;
	}
	row = totals_get_row(&overview->totals, who);
	if (!row)
		return -ENOMEM;
	*ret = ACTOR_FIRST_ROW + row->number;
	return 0;
}

static int take_span(struct listener *listener, const struct span *span)
{
	struct overview *overview = container_of(listener, struct overview, listener);
	struct strip *strip = &overview->strips[span->cpu];
	uint64_t *actor = listener_memo(listener, span->who);
	size_t count = strip->count;
	int err = *actor ? 0 : find_actor(overview, span->who, actor);

	if (err)
		return err;
	if (!count)
		strip->start = strip->end = span->start;
	if (span->start > strip->end)
		err = append(strip, ACTOR_NOBODY, span->start - strip->end);
	if (!err)
		err = append(strip, *actor, span->end - span->start);
	overview->segments += strip->count - count;
	if (!err && overview->segments > 4ul * OVERVIEW_SEGMENTS)
		err = overview_finish(overview);
	return err;
}

void overview_init(struct overview *overview)
{
	memset(overview, 0, sizeof(*overview));
	overview->listener.span = take_span;
	overview->listener.memo_bytes = sizeof(uint64_t);
	overview->grain = 1;
	totals_init(&overview->totals, BY_LEAF);
}

void overview_done(struct overview *overview)
{
	for (size_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++)
		free(overview->strips[cpu].segments);
	totals_done(&overview->totals);
}
