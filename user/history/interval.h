/* SPDX-License-Identifier: MIT */
/*
 * An interval is the unit in which the history is stored: an unbroken stretch of one boot's time
 * that lies within one second, minute or hour of the wall clock. Usually it fills that. A restart
 * or a step of the wall clock leaves several in it.
 *
 * A stored interval never changes. Its host, boot and monotonic times say which real time it
 * holds, whatever the wall clock did. That is how nothing is ever counted twice: see coverage.h.
 * An interval of a coarser tier is the sum of whole intervals of the next finer one.
 */
#ifndef HISTORY_INTERVAL_H
#define HISTORY_INTERVAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum tier {
	TIER_SECONDS,
	TIER_MINUTES,
	TIER_HOURS,
	TIERS
};

struct tier_info {
	const char *name;
	int64_t ns;	 /* of a whole interval */
	int64_t file_ns; /* the period of one file: a multiple of the next tier's .ns */
};

extern const struct tier_info tiers[TIERS];

/* Compared as bytes, so the texts are padded with NUL. */
struct boot {
	char host[256];
	char id[40]; /* as in /proc/sys/kernel/random/boot_id */
};

struct boot boot_of(const char *host, const uint8_t id[16]);

struct interval {
	struct boot boot;
	int64_t start, end; /* on CLOCK_MONOTONIC */
	int64_t date;	    /* of .start, in ns since 1970 */
	int64_t flags;	    /* PTWHO_HOST_*, which say what was recorded */
	int64_t id;	    /* in its file, rising in the order of writing */
};

/* The start of the year 2200. With later dates, sums could overflow. */
#define MAX_DATE 7258118400000000000ll

/* Whether it can be stored: it is no longer than an hour, and its date is from 1970 to MAX_DATE. */
bool interval_is_sound(const struct interval *interval);

static inline int64_t interval_end_date(const struct interval *interval)
{
	return interval->date + (interval->end - interval->start);
}

/* Whether @next begins where @interval ends, on both clocks, and was recorded alike. */
bool interval_continues(const struct interval *interval, const struct interval *next);

/* Also for a negative @date. */
static inline int64_t round_date_down(int64_t date, int64_t unit)
{
	return date - (date % unit + unit) % unit;
}

static inline int64_t round_date_up(int64_t date, int64_t unit)
{
	return round_date_down(date + unit - 1, unit);
}

#endif /* HISTORY_INTERVAL_H */
