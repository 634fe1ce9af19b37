// SPDX-License-Identifier: MIT
#include "flow/move_writer.h"

#include "util/array.h"

void move_writer_init(struct move_writer *writer)
{
	*writer = (struct move_writer){};
	for (size_t n = 1; n < SHORT_STRETCH; n++)
		writer->reciprocals[n] = (1ull << 32) / n;
}

int move_writer_start(struct move_writer *writer, struct move_list *list, size_t expected)
{
	if (array_reserve(&list->at, &list->capacity, list->count + expected))
		return -ENOMEM;
	writer->list = list;
	writer->unsettled = writer->open = list->at + list->count;
	writer->last_room = list->at + list->capacity - 1;
	return 0;
}

/* The time at which @done of the instructions between @next and the item before it had run. */
static ALWAYS_INLINE uint64_t time_within(const struct move_writer *writer, const struct item *next,
					  uint32_t done)
{
	uint64_t length = next->time - next[-1].time;
	uint32_t all = next->executed - next[-1].executed;

	if (likely(length < 1u << 31 && all < SHORT_STRETCH))
		return next[-1].time +
		       ((length * writer->reciprocals[all] * done + (1u << 31)) >> 32);
	return next[-1].time + (__uint128_t)length * done / (all ?: 1);
}

/* Gives all closed moves their times and counts. The item after each must be dated. */
static void settle(struct move_writer *writer)
{
	struct move *move = writer->unsettled, *open = writer->open;
	uint64_t counted = writer->counted;

	for (; move < open; move++) {
		const struct item *next = move->next_item;
		uint64_t executed = move->executed;

		move->end = time_within(writer, next, executed - next[-1].executed);
		move->instructions = executed - counted;
		counted = executed;
	}
	writer->unsettled = move;
	writer->counted = counted;
}

static void date_up_to(struct move_writer *writer, struct item *from, const struct item *last)
{
	for (; from <= last; from++) {
		from->time = writer->time;
		from->executed = writer->executed;
	}
}

/* Items that the walk has stepped over are given the same time. */
void move_writer_date(struct move_writer *writer, struct item *item)
{
	uint64_t time = max_u64(item->time, writer->time);

	if (item < writer->undated)
		return;
	/* The moves before a sleep get no share of it. */
	if (item->flags & ITEM_WOKE) {
		date_up_to(writer, writer->undated, item);
		settle(writer);
	}
	writer->time = time;
	date_up_to(writer, writer->undated, item);
	writer->undated = item + 1;
}

int move_writer_next(struct move_writer *writer)
{
	struct move_list *list = writer->list;

	if (unlikely(writer->open == writer->last_room)) {
		size_t open = writer->open - list->at, unsettled = writer->unsettled - list->at;

		if (array_reserve(&list->at, &list->capacity, open + 2))
			return -ENOMEM;
		writer->open = list->at + open;
		writer->unsettled = list->at + unsettled;
		writer->last_room = list->at + list->capacity - 1;
	}
	move_close(writer->open++, writer->executed, writer->undated);
	return 0;
}

void move_writer_finish(struct move_writer *writer, struct item *last)
{
	move_writer_date(writer, last);
	settle(writer);
	writer->open->is_plain = false;
	writer->open->end = writer->time;
	writer->open->instructions = writer->executed - writer->counted;
	writer->counted = writer->executed;
	writer->list->count = writer->open + 1 - writer->list->at;
}
