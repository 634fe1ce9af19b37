// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "service/counters.h"
#include "util/text.h"
#include "util/util.h"

#define MINUTE_NS   (60 * NSEC_PER_SEC)
#define MAX_IDLE_NS (3600 * NSEC_PER_SEC)

/*
 * Each counters_settle() takes 1/FADING off every score. A new name has only one period's time as
 * its score, so it has to be FADING times as busy as a shown name to replace it. That keeps series
 * from coming and going on a tie.
 */
#define FADING 8

#define PEAK_SLOTS (PEAK_MINUTES + 1)

void counters_init(struct counters *counters, size_t key_bytes, size_t width,
		   const char *const *others)
{
	size_t entry_bytes = sizeof(struct counters_entry) + 2 * width * sizeof(uint64_t);

	*counters = (struct counters){
		{ .key_size = key_bytes, .value_size = entry_bytes },
		width,
		others,
	};
}

void counters_done(struct counters *counters)
{
	map_clear(&counters->entries);
}

static void move_peaks_on(struct peaks *peaks, uint64_t now)
{
	uint64_t minute = now / MINUTE_NS;

	/* The clock begins anew if a replay goes on with another boot's recording. */
	if (minute < peaks->minute || minute - peaks->minute >= PEAK_SLOTS)
		*peaks = (struct peaks){ minute };
	while (peaks->minute < minute)
		peaks->values[++peaks->minute % PEAK_SLOTS] = 0;
}

void peaks_add(struct peaks *peaks, uint64_t value, uint64_t now)
{
	uint64_t *latest;

	move_peaks_on(peaks, now);
	latest = &peaks->values[peaks->minute % PEAK_SLOTS];
	*latest = max_u64(*latest, value);
}

uint64_t peaks_highest(const struct peaks *peaks, uint64_t now)
{
	struct peaks recent = *peaks;
	uint64_t highest = 0;

	move_peaks_on(&recent, now);
	for (int i = 0; i < PEAK_SLOTS; i++)
		highest = max_u64(highest, recent.values[i]);
	return highest;
}

static void merge_peaks(struct peaks *into, struct peaks *from, uint64_t now)
{
	move_peaks_on(into, now);
	move_peaks_on(from, now);
	for (int i = 0; i < PEAK_SLOTS; i++)
		into->values[i] = max_u64(into->values[i], from->values[i]);
}

static struct counters_entry *get_entry(struct counters *counters, const char *const *values)
{
	char key[COUNTERS_MAX_KEY_BYTES] = "";
	size_t used = 0, left = 0;

	while (values[left])
		left++;
	for (; left; left--, values++) {
		size_t room = counters->entries.key_size - used - (left - 1);

		used += strlen(text_clean(key + used, room, *values, strlen(*values), true)) + 1;
	}
	return map_get(&counters->entries, key);
}

struct counters_entry *counters_add(struct counters *counters, const char *const *values,
				    const uint64_t *amounts, uint64_t weight, uint64_t now)
{
	struct counters_entry *entry = get_entry(counters, values);

	if (!entry)
		return NULL;
	for (size_t i = 0; i < counters->width; i++)
		entry->counters[counters->width + i] += amounts[i];
	entry->score += weight;
	entry->active = now;
	return entry;
}

static int compare_scores(const void *left, const void *right)
{
	const struct counters_entry *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->score != b->score)
		return a->score > b->score ? -1 : 1;
	return a->active > b->active ? -1 : a->active < b->active;
}

static void settle(size_t width, struct counters_entry *entry, struct counters_entry *into)
{
	for (size_t i = 0; i < width; i++) {
		into->counters[i] += entry->counters[width + i];
		entry->counters[width + i] = 0;
	}
	entry->score -= entry->score / FADING;
}

static bool has_counted(size_t width, const struct counters_entry *entry)
{
	for (size_t i = 0; i < width; i++) {
		if (entry->counters[i])
			return true;
	}
	return false;
}

int counters_settle(struct counters *counters, size_t places, uint64_t now)
{
	struct counters_entry *others = get_entry(counters, counters->others), *entry;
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
			settle(counters->width, entry, entry);
			places--;
		} else {
			settle(counters->width, entry, others);
			merge_peaks(&others->peaks, &entry->peaks, now);
			map_remove(&counters->entries, entry);
		}
	}
	settle(counters->width, others, others);
	if (!has_counted(counters->width, others))
		map_remove(&counters->entries, others);
	free(ranking);
	return 0;
}
