// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "service/ledger.h"
#include "util/util.h"

#define MOST_IDLE_NS (3600 * NSEC_PER_SEC)

/*
 * A score loses this fraction at each settlement. A newcomer has only one period's time to show, so
 * it has to be this many times as busy as a name with a place: series do not come and go on a tie.
 */
#define FADING 8

void ledger_init(struct ledger *ledger, bool by_process)
{
	*ledger = (struct ledger){ .entries = MAP_OF(struct ledger_key, struct ledger_entry) };
	memcpy(by_process ? ledger->others.process : ledger->others.vm, LEDGER_OTHERS,
	       sizeof(LEDGER_OTHERS));
}

void ledger_done(struct ledger *ledger)
{
	map_clear(&ledger->entries);
}

static void add_counters(uint64_t *sums, const uint64_t *amounts)
{
	for (int i = 0; i < LEDGER_COUNTERS; i++)
		sums[i] += amounts[i];
}

int ledger_add(struct ledger *ledger, const char *vm, const char *process,
	       const uint64_t amounts[LEDGER_COUNTERS], uint64_t now)
{
	struct ledger_key key = {};
	struct ledger_entry *entry;

	text_clean(key.vm, sizeof(key.vm), vm, VM_NAME_BYTES, false);
	text_clean(key.process, sizeof(key.process), process, PTWHO_COMM_BYTES, false);
	entry = map_get(&ledger->entries, &key);
	if (!entry)
		return -ENOMEM;
	add_counters(entry->unsettled, amounts);
	entry->score += amounts[LEDGER_TIME] + amounts[LEDGER_HOST_TIME] + amounts[LEDGER_STEAL];
	entry->active = now;
	return 0;
}

static int compare_scores(const void *left, const void *right)
{
	const struct ledger_entry *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->score != b->score)
		return a->score > b->score ? -1 : 1;
	return a->active > b->active ? -1 : a->active < b->active;
}

static void settle(struct ledger_entry *entry, struct ledger_entry *into)
{
	add_counters(into->counters, entry->unsettled);
	memset(entry->unsettled, 0, sizeof(entry->unsettled));
	entry->score -= entry->score / FADING;
}

int ledger_settle(struct ledger *ledger, size_t places, uint64_t now)
{
	struct ledger_entry *others = map_get(&ledger->entries, &ledger->others), *entry;
	void **ranking = calloc(map_count(&ledger->entries) + 1, sizeof(*ranking));
	size_t count = 0;

	if (!others || !ranking) {
		free(ranking);
		return -ENOMEM;
	}
	map_for_each(&ledger->entries, entry) {
		if (entry != others)
			ranking[count++] = entry;
	}
	qsort(ranking, count, sizeof(*ranking), compare_scores);

	for (size_t i = 0; i < count; i++) {
		entry = ranking[i];
		if (places && now - entry->active < MOST_IDLE_NS) {
			settle(entry, entry);
			places--;
		} else {
			settle(entry, others);
			map_remove(&ledger->entries, entry);
		}
	}
	settle(others, others);
	if (!memcmp(others->counters, others->unsettled, sizeof(others->counters)))
		map_remove(&ledger->entries, others); /* it has never counted anything */
	free(ranking);
	return 0;
}
