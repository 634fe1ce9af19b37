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
	writer->undated = writer->open = list->at + list->count;
	writer->last_room = list->at + list->capacity - 1;
	return 0;
}

int move_writer_grow(struct move_writer *writer)
{
	struct move_list *list = writer->list;
	size_t open = writer->open - list->at, undated = writer->undated - list->at;

	if (array_reserve(&list->at, &list->capacity, open + 2))
		return -ENOMEM;
	writer->open = list->at + open;
	writer->undated = list->at + undated;
	writer->last_room = list->at + list->capacity - 1;
	return 0;
}

void move_writer_finish(struct move_writer *writer)
{
	move_writer_close(writer);
	writer->open->end = writer->time;
	writer->list->count = writer->open + 1 - writer->list->at;
}
