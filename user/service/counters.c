// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "service/counters.h"
#include "util/util.h"

#define MAX_IDLE_NS (3600 * NSEC_PER_SEC)

/*
 * Each counters_settle() takes 1/FADING off every score. A new name has only one period's time as
 * its score, so it has to be FADING times as busy as a shown name to replace it. That keeps series
 * from coming and going on a tie.
 */
#define FADING 8

void counters_init(struct counters *counters, bool by_process)
{
	*counters =
		(struct counters){ .entries = MAP_OF(struct counters_key, struct counters_entry) };
	memcpy(by_process ? counters->others.process : counters->others.vm, COUNTERS_OTHERS,
	       sizeof(COUNTERS_OTHERS));
}

void counters_done(struct counters *counters)
{
	map_clear(&counters->entries);
}

static void add_counters(uint64_t *sums, const uint64_t *amounts)
{
	for (int i = 0; i < COUNTERS_COUNTERS; i++)
		sums[i] += amounts[i];
}

int counters_add(struct counters *counters, const char *vm, const char *process,
		 const uint64_t amounts[COUNTERS_COUNTERS], uint64_t now)
{
	struct counters_key key = {};
	struct counters_entry *entry;

	text_clean(key.vm, sizeof(key.vm), vm, VM_NAME_BYTES, false);
	text_clean(key.process, sizeof(key.process), process, PTWHO_COMM_BYTES, false);
	entry = map_get(&counters->entries, &key);
	if (!entry)
		return -ENOMEM;
	add_counters(entry->unsettled, amounts);
	entry->score +=
		amounts[COUNTERS_TIME] + amounts[COUNTERS_HOST_TIME] + amounts[COUNTERS_STEAL];
	entry->active = now;
	return 0;
}

static int compare_scores(const void *left, const void *right)
{
	const struct counters_entry *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->score != b->score)
		return a->score > b->score ? -1 : 1;
	return a->active > b->active ? -1 : a->active < b->active;
}

static void settle(struct counters_entry *entry, struct counters_entry *into)
{
	add_counters(into->counters, entry->unsettled);
	memset(entry->unsettled, 0, sizeof(entry->unsettled));
	entry->score -= entry->score / FADING;
}

int counters_settle(struct counters *counters, size_t places, uint64_t now)
{
	struct counters_entry *others = map_get(&counters->entries, &counters->others), *entry;
	void **ranking = calloc(map_count(&counters->entries) + 1, sizeof(*ranking));
	size_t count = 0;

	if (!others || !ranking) {
		free(ranking);
		return -ENOMEM;
	}
	map_for_each(&counters->entries, entry) {
		if (entry != others)
			ranking[count++] = entry;
	}
	qsort(ranking, count, sizeof(*ranking), compare_scores);

	for (size_t i = 0; i < count; i++) {
		entry = ranking[i];
		if (places && now - entry->active < MAX_IDLE_NS) {
			settle(entry, entry);
			places--;
		} else {
			settle(entry, others);
			map_remove(&counters->entries, entry);
		}
	}
	settle(others, others);
	if (!memcmp(others->counters, others->unsettled, sizeof(others->counters)))
		map_remove(&counters->entries, others); /* it has never counted anything */
	free(ranking);
	return 0;
}
