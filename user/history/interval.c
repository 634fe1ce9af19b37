// SPDX-License-Identifier: MIT
#include "history/interval.h"

#include <stdio.h>
#include <string.h>

#include <ptwho/record.h>

#include "util/text.h"
#include "util/util.h"

#define MINUTE (60 * NSEC_PER_SEC)
#define HOUR   (60 * MINUTE)
#define DAY    (24 * HOUR)

const struct tier_info tiers[TIERS] = {
	[TIER_SECONDS] = { "seconds", NSEC_PER_SEC, 10 * MINUTE },
	[TIER_MINUTES] = { "minutes", MINUTE, DAY },
	[TIER_HOURS] = { "hours", HOUR, 7 * DAY },
};

struct boot boot_of(const char *host, const uint8_t id[16])
{
	struct boot boot = {};
	char *at = boot.id;

	text_clean(boot.host, sizeof(boot.host), host, sizeof((struct ptwho_host){}.name), false);
	for (int i = 0; i < 16; i++)
		at += sprintf(at, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", id[i]);
	return boot;
}

bool interval_is_sound(const struct interval *interval)
{
	if (interval->start < 0 || interval->end <= interval->start || interval->end > MAX_DATE)
		return false;
	return interval->date >= 0 && interval->date <= MAX_DATE &&
	       interval->end - interval->start <= tiers[TIER_HOURS].ns;
}

bool interval_continues(const struct interval *interval, const struct interval *next)
{
	return !memcmp(&interval->boot, &next->boot, sizeof(next->boot)) &&
	       interval->end == next->start && interval_end_date(interval) == next->date &&
	       interval->flags == next->flags;
}
