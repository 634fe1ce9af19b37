// SPDX-License-Identifier: MIT
/* Finds the longest stalls of a history, and the captures that still hold them. */
#include <stdio.h>
#include <string.h>

#include "cli/history/names.h"
#include "cli/history/select.h"
#include "input/members.h"
#include "util/array.h"
#include "util/util.h"

struct stall_reader {
	struct history_reader reader;
	struct answer *answer;
	int64_t shortest; /* that can still be among the longest */
};

static int compare_stalls(const void *left, const void *right)
{
	const struct stall_row *a = &((const struct found_stall *)left)->row;
	const struct stall_row *b = &((const struct found_stall *)right)->row;

	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	if (a->date != b->date)
		return a->date < b->date ? -1 : 1;
	if (strcmp(a->who.host, b->who.host) != 0)
		return strcmp(a->who.host, b->who.host);
	return (a->vcpu_tid > b->vcpu_tid) - (a->vcpu_tid < b->vcpu_tid);
}

static void keep_longest(struct stall_reader *stalls)
{
	struct answer *answer = stalls->answer;

	if (answer->stall_count)
		qsort(answer->stalls, answer->stall_count, sizeof(*answer->stalls), compare_stalls);
	if (answer->stall_count < stalls->reader.max_stalls)
		return;
	answer->stall_count = stalls->reader.max_stalls;
	stalls->shortest = answer->stalls[answer->stall_count - 1].row.time;
}

static bool wants(struct history_reader *reader, const struct subject *lent)
{
	struct answer *answer = container_of(reader, struct stall_reader, reader)->answer;
	struct subject subject = *lent;

	adopt_names(answer, &subject);
	return select_has_host(answer->question, subject.host) && select_has(answer, &subject);
}

static int add_stall(struct history_reader *reader, const struct stall_row *row,
		     const char *boot_id)
{
	struct stall_reader *stalls = container_of(reader, struct stall_reader, reader);
	struct answer *answer = stalls->answer;
	struct found_stall found = { *row };

	if (row->time < stalls->shortest || !wants(reader, &row->who))
		return 0;
	adopt_names(answer, &found.row.who);
	adopt_names(answer, &found.row.culprit);
	snprintf(found.boot_id, sizeof(found.boot_id), "%s", boot_id);
	if (array_reserve(&answer->stalls, &answer->stall_capacity, answer->stall_count + 1))
		cli_need(NULL);
	answer->stalls[answer->stall_count++] = found;
	if (answer->stall_count >= 2 * reader->max_stalls)
		keep_longest(stalls);
	return 0;
}

static int add_place(struct history_reader *reader, const char *path)
{
	struct answer *answer = container_of(reader, struct stall_reader, reader)->answer;

	path = cli_need((void *)text_pool_get(&answer->texts, path));
	cli_need(map_get(&answer->places, &path));
	return 0;
}

/* A stall may begin in one file and end in the next. The file of its end will then do. */
static void offer_capture(struct answer *answer, const struct member *member, bool needs_all)
{
	const struct capture_extent *extent = &member->extent;
	struct boot boot = boot_of(extent->host.name, extent->host.boot_id);

	for (size_t i = 0; i < answer->stall_count; i++) {
		struct found_stall *stall = &answer->stalls[i];
		uint64_t start = stall->row.start, end = start + stall->row.time;

		if (stall->capture || strcmp(stall->boot_id, boot.id) != 0 ||
		    strcmp(stall->row.who.host, boot.host) != 0)
			continue;
		if (end <= extent->last && (needs_all ? start : end) >= extent->first_clock.time)
			stall->capture = cli_need(strdup(member->path));
	}
}

static void find_captures(struct answer *answer)
{
	size_t count = map_count(&answer->places), at = 0;
	struct members *places = cli_need(calloc(count + 1, sizeof(*places)));
	struct series_observer silent = {};
	struct input_state state = {};
	void *entry;

	/* A place that is gone, or that this user may not read, holds none. */
	map_for_each(&answer->places, entry) {
		places[at] = (struct members){ &silent, &state };
		(void)members_find(&places[at++], map_key(&answer->places, entry), 1);
	}
	for (int needs_all = 1; needs_all >= 0; needs_all--) {
		for (size_t place = 0; place < count; place++) {
			for (size_t i = 0; i < places[place].count; i++)
				offer_capture(answer, &places[place].at[i], needs_all);
		}
	}
	while (count--)
		members_done(&places[count]);
	free(places);
}

int answer_find_stalls(struct answer *answer, struct history_source *source)
{
	const struct question *question = answer->question;
	struct stall_reader stalls = {
		{ wants, .stall = add_stall, .max_stalls = question->limit, .place = add_place },
		answer,
		(int64_t)question->min_stall,
	};
	int err = source->read(source, SUBJECT_STALL, &stalls.reader);

	keep_longest(&stalls);
	if (!err && answer->stall_count)
		find_captures(answer);
	return err;
}
