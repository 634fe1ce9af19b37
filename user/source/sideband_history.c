// SPDX-License-Identifier: MIT
#include "source/sideband_history.h"

#include <errno.h>
#include <stdlib.h>

#define SEGMENTS_PER_LIMIT 8
#define FIRST_CAPACITY	   4096

struct history_segment {
	struct history_segment *newer;
	char *records;
	size_t size, capacity;
	size_t dump_size;
	uint64_t since;
};

static size_t stored_size(const struct ptwho_record *record)
{
	return sizeof(*record) + (((size_t)record->size + 7) & ~(size_t)7);
}

static int resize(struct history_segment *segment, size_t capacity)
{
	char *records = realloc(segment->records, capacity);

	if (!records)
		return -ENOMEM;
	segment->records = records;
	segment->capacity = capacity;
	return 0;
}

static int append(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct history *history = (struct history *)sink;
	struct history_segment *segment = history->newest;
	size_t size = stored_size(record);
	char *place;

	if (segment->size + size > segment->capacity &&
	    resize(segment, 2 * segment->size + size + FIRST_CAPACITY))
		return -ENOMEM;
	place = segment->records + segment->size;
	memcpy(place, record, sizeof(*record));
	record_read(place + sizeof(*record), size - sizeof(*record), record, payload);
	segment->size += size;
	history->bytes += size;
	return 0;
}

int history_begin(struct history *history)
{
	struct history_segment *segment = calloc(1, sizeof(*segment));
	struct history_segment *last = history->newest;

	if (!segment)
		return -ENOMEM;
	if (last && last->size)
		(void)resize(last, last->size);
	if (last)
		last->newer = segment;
	else
		history->oldest = segment;
	history->newest = segment;
	history->sink.put = append;
	return 0;
}

void history_dumped(struct history *history, uint64_t time)
{
	history->newest->dump_size = history->newest->size;
	history->newest->since = time;
}

static void forget_oldest(struct history *history)
{
	struct history_segment *segment = history->oldest;

	history->oldest = segment->newer;
	history->bytes -= segment->size;
	free(segment->records);
	free(segment);
}

bool history_trim(struct history *history, uint64_t limit)
{
	const struct history_segment *newest = history->newest;
	size_t changes = newest->size - newest->dump_size;

	while (history->bytes > limit && history->oldest != newest &&
	       history->oldest->newer != newest)
		forget_oldest(history);
	/* However small the limit, dumps make up no more than half of what is kept. */
	return changes > limit / SEGMENTS_PER_LIMIT && changes > newest->dump_size;
}

uint64_t history_since(const struct history *history)
{
	return history->oldest->since;
}

int history_replay(const struct history *history, struct record_sink *sink)
{
	for (const struct history_segment *s = history->oldest; s; s = s->newer) {
		for (size_t at = 0; at < s->size;) {
			const struct ptwho_record *record = (const void *)(s->records + at);
			int err = record_put(sink, record, record + 1);

			if (err)
				return err;
			at += stored_size(record);
		}
	}
	return 0;
}

void history_clear(struct history *history)
{
	while (history->oldest)
		forget_oldest(history);
	history->newest = NULL;
}
