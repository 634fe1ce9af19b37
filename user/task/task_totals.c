// SPDX-License-Identifier: MIT
#include "task/task_totals.h"

#include <errno.h>
#include <stdlib.h>

#include "util/array.h"
#include "util/util.h"

/* Waits that agree in this many leading bits share a bucket. */
#define PRECISION_BITS 8

struct bucket {
	uint64_t longest;
	uint64_t count;
};

/* Most tasks have few distinct wait times, so only the buckets in use are kept, sorted. */
struct live_task {
	struct task_row row;
	struct bucket *buckets;
	size_t used, capacity;
};

static uint64_t bucket_floor(uint64_t wait)
{
	int spare = 64 - PRECISION_BITS - __builtin_clzll(wait | 1);

	return spare > 0 ? wait >> spare << spare : wait;
}

static int count_wait(struct live_task *task, const struct ptwho_task_event *event)
{
	uint64_t wait = event->duration, floor = bucket_floor(wait);
	size_t low = 0, high = task->used;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (task->buckets[middle].longest < floor)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == task->used || bucket_floor(task->buckets[low].longest) != floor) {
		if (array_reserve(&task->buckets, &task->capacity, task->used + 1))
			return -ENOMEM;
		memmove(task->buckets + low + 1, task->buckets + low,
			(task->used++ - low) * sizeof(*task->buckets));
		task->buckets[low] = (struct bucket){};
	}
	task->buckets[low].longest = max_u64(task->buckets[low].longest, wait);
	task->buckets[low].count++;
	task->row.waits++;
	task->row.wait_time += task_run_delay(event);
	return 0;
}

/* A percentile of the task's waits, by the nearest-rank method. */
static uint64_t percentile(const struct live_task *task, unsigned int percent)
{
	uint64_t rank = (task->row.waits * percent + 99) / 100, seen = 0;

	for (size_t i = 0; i < task->used; i++) {
		seen += task->buckets[i].count;
		if (seen >= rank)
			return task->buckets[i].longest;
	}
	return 0;
}

static void count_run(struct task_row *row, const struct ptwho_task_event *event)
{
	row->run_time += event->duration;
	if (event->duration > row->longest_poll) {
		row->longest_poll = event->duration;
		row->longest_poll_start = event->time - event->duration;
	}
}

static int retire(struct task_totals *totals, struct live_task *live, const struct ptwho_task *task)
{
	struct task_row *row = &live->row;

	row->task = *task;
	row->task.context = NULL;
	row->who = *task_identity(task);
	row->median_wait = percentile(live, 50);
	row->p99_wait = percentile(live, 99);
	row->worst_wait = percentile(live, 100);
	if (task_has_matched(task) && (row->polls || row->waits)) {
		if (array_reserve(&totals->rows, &totals->capacity, totals->count + 1))
			return -ENOMEM;
		totals->rows[totals->count++] = *row;
	}
	free(live->buckets);
	map_remove(&totals->live, live);
	return 0;
}

static int hear(void *user, const struct ptwho_task_event *event)
{
	const struct ptwho_task *task = event->task;
	struct task_totals *totals = user;
	struct live_task *live;
	int err = 0;

	if (!task)
		return 0;
	live = map_get(&totals->live, &task->serial);
	if (!live)
		return -ENOMEM;
	live->row.missed += !!(event->flags & PTWHO_TASK_LATE);
	live->row.had_deadline |= task->deadline != 0;
	/* A run that resumes after a gap was already counted before the gap. */
	if (event->hook == PTWHO_HOOK_TASK_EXEC_BEGIN)
		live->row.polls += !(event->flags & PTWHO_TASK_INFERRED) || !live->row.polls;

	if (event->duration != PTWHO_UNKNOWN && event->hook == PTWHO_HOOK_TASK_EXEC_END)
		count_run(&live->row, event);
	else if (event->duration != PTWHO_UNKNOWN)
		err = count_wait(live, event);

	if (!err && task->state == PTWHO_TASK_ENDED &&
	    (!event->executor || event->hook == PTWHO_HOOK_TASK_EXEC_END))
		err = retire(totals, live, task);
	return err;
}

void task_totals_init(struct task_totals *totals)
{
	*totals = (struct task_totals){
		.hooks = { .user = totals, .otherwise = hear },
		.live = MAP_OF(uint64_t, struct live_task),
	};
}

void task_totals_done(struct task_totals *totals)
{
	struct live_task *live;

	map_for_each(&totals->live, live)
		free(live->buckets);
	map_clear(&totals->live);
	free(totals->rows);
}

static int compare_rows(const void *first, const void *second)
{
	const struct task_row *a = first, *b = second;

	if (a->task.source != b->task.source)
		return b->task.source - a->task.source;
	if (a->run_time != b->run_time)
		return a->run_time > b->run_time ? -1 : 1;
	return a->task.serial < b->task.serial ? -1 : 1;
}

void task_totals_sort(struct task_totals *totals)
{
	if (totals->count)
		qsort(totals->rows, totals->count, sizeof(*totals->rows), compare_rows);
}
