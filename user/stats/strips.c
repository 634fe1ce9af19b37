// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/strips.h"
#include "util/array.h"
#include "util/util.h"

/*
 * The rows that one grain keeps; the rest become ACTOR_OTHERS. It is small enough that, with the
 * causes of loss, all CPUs fit in a page once one grain covers the whole time.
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
	strip->segments = out.segments;
	strip->count = out.count;
	strip->room = out.room;
	return err;
}

static int coarsen(struct strips *strips)
{
	size_t max_rows = strips->grain == COARSEST_GRAIN ? 0 : ROWS_PER_GRAIN;
	int err = 0;

	strips->segments = 0;
	for (size_t i = 0; !err && i < strips->count; i++) {
		if (strips->at[i].count)
			err = coarsen_strip(&strips->at[i], strips->grain, max_rows);
		strips->segments += strips->at[i].count;
	}
	return err;
}

int strips_shrink(struct strips *strips, size_t segments)
{
	int err = strips->grain > 1 ? coarsen(strips) : 0;

	while (!err && strips->segments > segments && strips->grain < COARSEST_GRAIN) {
		strips->grain *= 2;
		err = coarsen(strips);
	}
	return err;
}

int strips_add(struct strips *strips, size_t index, uint64_t start, uint64_t end, uint32_t actor)
{
	struct strip *strip;
	size_t count;
	int err = 0;

	if (array_reserve(&strips->at, &strips->capacity, index + 1))
		return -ENOMEM;
	while (strips->count <= index)
		strips->at[strips->count++] = (struct strip){};
	strip = &strips->at[index];
	count = strip->count;
	if (!count)
		strip->start = strip->end = start;
	if (start > strip->end)
		err = append(strip, ACTOR_NOBODY, start - strip->end);
	if (!err && end > strip->end)
		err = append(strip, actor, end - strip->end);
	strips->segments += strip->count - count;
	if (!err && strips->segments > 4 * strips->budget)
		err = strips_shrink(strips, strips->budget);
	return err;
}

void strips_clear(struct strips *strips, size_t index)
{
	if (index >= strips->count)
		return;
	strips->segments -= strips->at[index].count;
	free(strips->at[index].segments);
	strips->at[index] = (struct strip){};
}

void strips_done(struct strips *strips)
{
	for (size_t i = 0; i < strips->count; i++)
		free(strips->at[i].segments);
	free(strips->at);
}
