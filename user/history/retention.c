// SPDX-License-Identifier: MIT
#include "history/retention.h"

#include "util/util.h"

/* For what is written between two looks at the budget, and for the write-ahead logs. */
#define HEADROOM_BYTES (32ull << 20)

/* The present clock may be the wrong one. A file that is less far ahead expires in its turn. */
#define CLOCK_DOUBT_NS (int64_t)(30 * 24 * HOUR_NS)

struct tier_files {
	struct kept_file *oldest; /* of those that are not needed */
	size_t count;
	uint64_t ns, bytes;
};

/* What a wrong clock has dated in the future goes first, or it would crowd out the present. */
static bool goes_before(const struct kept_file *a, const struct kept_file *b, int64_t now)
{
	int64_t future = now + CLOCK_DOUBT_NS;

	if ((a->name.date > future) != (b->name.date > future))
		return a->name.date > future;
	return a->name.date < b->name.date;
}

/*
 * The coarser tiers hold the same time in fewer bytes, so the finest gives way first. But each
 * keeps a share of the budget, or a large host's year of hours would leave it no recent detail.
 */
static struct kept_file *victim_of_budget(const struct tier_files *by_tier, uint64_t budget)
{
	const uint64_t shares[] = { [TIER_SECONDS] = budget / 8, [TIER_MINUTES] = budget / 4 };
	const struct tier_files *hours = &by_tier[TIER_HOURS];

	for (int tier = 0; tier < TIER_HOURS; tier++) {
		if (by_tier[tier].bytes > shares[tier] && by_tier[tier].count > 1)
			return by_tier[tier].oldest;
	}
	if (hours->count > 1)
		return hours->oldest;
	/* The budget is so small that even the files that are being written must go. */
	for (int tier = 0; tier < TIER_HOURS; tier++) {
		if (by_tier[tier].count)
			return by_tier[tier].oldest;
	}
	return NULL;
}

struct kept_file *retention_victim(const struct retention *retention, struct kept_file *files,
				   size_t count, int64_t now)
{
	uint64_t bytes = min_u64(HEADROOM_BYTES, retention->budget_bytes / 4);
	struct tier_files by_tier[TIERS] = {};
	struct kept_file *corrupt = NULL;

	for (struct kept_file *file = files; file < files + count; file++) {
		struct tier_files *tier = &by_tier[file->name.tier];

		bytes += file->bytes;
		tier->count++;
		tier->bytes += file->bytes;
		tier->ns += file->ns;
		if (!file->is_needed && (!tier->oldest || goes_before(file, tier->oldest, now)))
			tier->oldest = file;
		if (file->name.is_corrupt)
			corrupt = file;
	}
	for (int i = 0; i < TIERS; i++) {
		const struct tier_files *tier = &by_tier[i];

		if (tier->oldest && tier->ns - tier->oldest->ns >= retention->ns[i])
			return tier->oldest;
	}
	if (bytes <= retention->budget_bytes)
		return NULL;
	return corrupt ?: victim_of_budget(by_tier, retention->budget_bytes);
}
