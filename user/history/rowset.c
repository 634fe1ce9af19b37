// SPDX-License-Identifier: MIT
#include "history/rowset.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "attrib/span.h"
#include "util/array.h"
#include "util/util.h"

#define MAX_LONGEST_STALLS 32

/* How many rows of a kind an interval keeps, and what becomes of the rest. */
struct limit {
	enum subject_kind kind;
	unsigned int rows;
	bool is_of_pids; /* it counts the rows that have a pid, and the rest only lose that */
};

static const struct limit limits[] = {
	{ SUBJECT_PROCESS, 400, true },
	{ SUBJECT_PROCESS, 1200 },
	{ SUBJECT_CGROUP, 1000 },
	{ SUBJECT_HOLDER, 1600 },
};

struct ranked_row {
	const struct subject *subject;
	struct measures *measures;
	size_t rank; /* among the rows of its VM, or of the host */
};

const char *text_pool_get(struct map *pool, const char *text)
{
	/* Texts whose hashes collide take the next keys. */
	for (uint64_t key = hash_bytes(text, strlen(text));; key++) {
		char **copy = map_get(pool, &key);

		if (copy && !*copy)
			*copy = strdup(text);
		if (!copy || !*copy)
			return NULL;
		if (!strcmp(*copy, text))
			return *copy;
	}
}

int text_pool_adopt(struct map *pool, struct subject *subject)
{
	static const char empty[] = "";

	for (int i = 0; i < SUBJECT_TEXTS; i++) {
		const char **text = &subject->texts[i];

		*text = **text ? text_pool_get(pool, *text) : empty;
		if (!*text)
			return -ENOMEM;
	}
	return 0;
}

void text_pool_clear(struct map *pool)
{
	char **copy;

	map_for_each(pool, copy)
		free(*copy);
	map_clear(pool);
}

void rowset_done(struct rowset *set)
{
	text_pool_clear(&set->texts);
	map_clear(&set->rows);
	free(set->stalls);
	*set = EMPTY_ROWSET;
}

int rowset_add(struct rowset *set, const struct subject *subject, const struct measures *measures)
{
	struct subject key = *subject;
	struct measures *row =
		text_pool_adopt(&set->texts, &key) ? NULL : map_get(&set->rows, &key);

	if (!row)
		return -ENOMEM;
	measures_add(row, measures);
	return 0;
}

int rowset_add_stall(struct rowset *set, const struct stall_row *stall)
{
	struct stall_row copy = *stall;

	if (text_pool_adopt(&set->texts, &copy.who) ||
	    text_pool_adopt(&set->texts, &copy.culprit) ||
	    array_reserve(&set->stalls, &set->stall_capacity, set->stall_count + 1))
		return -ENOMEM;
	set->stalls[set->stall_count++] = copy;
	return 0;
}

/* The texts are pooled, so their addresses stand for them. */
struct vm_key {
	const char *vm, *vm_id;
};

/* Returns how many of that VM were counted before, or SIZE_MAX if memory ran out. */
static size_t count_for_vm(struct map *counts, const struct subject *subject)
{
	size_t *count = map_get(counts, &(struct vm_key){ subject->vm, subject->vm_id });

	return count ? (*count)++ : SIZE_MAX;
}

static int compare_times(const void *left, const void *right)
{
	uint64_t a = ((const struct ranked_row *)left)->measures->of[MEASURE_TIME];
	uint64_t b = ((const struct ranked_row *)right)->measures->of[MEASURE_TIME];

	return (a < b) - (a > b);
}

static int compare_ranks(const void *left, const void *right)
{
	const struct ranked_row *a = left, *b = right;

	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	return compare_times(left, right);
}

/*
 * Puts each VM's longest row first, then each VM's second, and so on. A guest with thousands of
 * names then crowds out only its own.
 */
static int rank_fairly(struct ranked_row *rows, size_t count)
{
	struct map counts = MAP_OF(struct vm_key, size_t);
	int err = 0;

	qsort(rows, count, sizeof(*rows), compare_times);
	for (size_t i = 0; i < count && !err; i++) {
		rows[i].rank = count_for_vm(&counts, rows[i].subject);
		if (rows[i].rank == SIZE_MAX)
			err = -ENOMEM;
	}
	map_clear(&counts);
	qsort(rows, count, sizeof(*rows), compare_ranks);
	return err;
}

static bool counts_for(const struct limit *limit, const struct subject *subject)
{
	if (subject->kind != limit->kind)
		return false;
	if (limit->is_of_pids)
		return subject->pid != NO_ID;
	/* A VM has few of these, and joining them would hide what kind of time it was. */
	return !strcmp(subject->what, WHAT_GUEST) || !strcmp(subject->what, WHAT_HOST);
}

static int fold(struct rowset *set, const struct limit *limit, const struct ranked_row *row)
{
	struct measures measures = *row->measures;
	struct subject into = *row->subject;

	if (limit->is_of_pids) {
		into.pid = NO_ID;
	} else {
		into = subject_of_kind(limit->kind);
		into.host = row->subject->host;
		into.what = WHAT_OTHERS;
		/* A VMM is a process of the host, whose time is not part of its guest's. */
		if (limit->kind != SUBJECT_PROCESS || !strcmp(row->subject->what, WHAT_GUEST)) {
			into.vm = row->subject->vm;
			into.vm_id = row->subject->vm_id;
		}
	}
	map_remove(&set->rows, row->measures);
	return rowset_add(set, &into, &measures);
}

static int apply_limit(struct rowset *set, const struct limit *limit, struct ranked_row *rows)
{
	struct measures *row;
	size_t count = 0;
	int err;

	map_for_each(&set->rows, row) {
		if (counts_for(limit, rowset_subject(set, row)))
			rows[count++] = (struct ranked_row){ rowset_subject(set, row), row };
	}
	if (count <= limit->rows)
		return 0;
	err = rank_fairly(rows, count);
	for (size_t i = limit->rows; i < count && !err; i++)
		err = fold(set, limit, &rows[i]);
	return err;
}

static int compare_stalls(const void *left, const void *right)
{
	const struct stall_row *a = left, *b = right;

	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	return (a->start > b->start) - (a->start < b->start);
}

static int trim_stalls(struct rowset *set)
{
	struct map counts = MAP_OF(struct vm_key, size_t);
	size_t kept = 0;
	int err = 0;

	if (set->stall_count)
		qsort(set->stalls, set->stall_count, sizeof(*set->stalls), compare_stalls);
	for (size_t i = 0; i < set->stall_count; i++) {
		size_t longer = count_for_vm(&counts, &set->stalls[i].who);

		if (longer == SIZE_MAX)
			err = -ENOMEM;
		if (i < MAX_LONGEST_STALLS || !longer)
			set->stalls[kept++] = set->stalls[i];
	}
	set->stall_count = kept;
	map_clear(&counts);
	return err;
}

int rowset_trim(struct rowset *set)
{
	/* Folding takes one row away and adds at most one, so there are never more than now. */
	struct ranked_row *rows = calloc(map_count(&set->rows) + 1, sizeof(*rows));
	int err = rows ? trim_stalls(set) : -ENOMEM;

	for (size_t i = 0; i < ARRAY_SIZE(limits) && !err; i++)
		err = apply_limit(set, &limits[i], rows);
	free(rows);
	return err;
}
