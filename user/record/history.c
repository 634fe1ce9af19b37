// SPDX-License-Identifier: MIT
#include "record/history.h"

void history_keep(struct history *history, struct batch *batch)
{
	if (!history->first && !batch->begins_part)
		return;
	if (history->first)
		history->last->newer = batch;
	else
		history->first = batch;
	history->last = batch_hold(batch);
	history->bytes += batch_bytes(batch);
	history->trace_bytes += batch->trace_size;
	history->count++;
	if (batch->begins_part && ++history->parts == 2)
		history->second_part = batch;
}

static void count_out(struct history *history, const struct batch *batch)
{
	history->bytes -= batch_bytes(batch);
	history->trace_bytes -= batch->trace_size;
	history->count--;
}

struct batch *history_replace(struct history *history, struct batch *packed)
{
	struct batch **link = &history->first, *first, *last;

	while (*link && (*link)->sequence != packed->sequence)
		link = &(*link)->newer;
	first = last = *link;
	while (last && last->newer && !last->newer->begins_part)
		last = last->newer;
	if (!last || !last->newer)
		return NULL;

	packed->time = last->time;
	packed->newer = last->newer;
	last->newer = NULL;
	*link = batch_hold(packed);
	if (history->second_part == first)
		history->second_part = packed;
	history->bytes += batch_bytes(packed);
	history->count++;
	for (const struct batch *batch = first; batch; batch = batch->newer)
		count_out(history, batch);
	return first;
}

void history_forget_oldest(struct history *history)
{
	struct batch *batch;

	while ((batch = history->first) != history->second_part) {
		history->first = batch->newer;
		count_out(history, batch);
		batch_release(batch);
	}
	while (batch && (batch = batch->newer) && !batch->begins_part)
		;
	history->second_part = batch;
	history->parts--;
}

void history_clear(struct history *history)
{
	while (history->parts)
		history_forget_oldest(history);
}

int history_replay(const struct history *history, struct record_sink *sink)
{
	int err = 0;

	for (const struct batch *batch = history->first; batch && !err; batch = batch->newer)
		err = batch_replay(batch, sink);
	return err;
}
