// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "util/date.h"
#include "util/parse.h"
#include "util/util.h"

static const char *const day_formats[] = {
	"%Y-%m-%d", "%Y/%m/%d", "%d %b %Y",	 "%b %d, %Y", "%b %d %Y",
	"%d %b",    "%b %d",	"%Y%m%dT%H%M%S", /* as in the names of the collector's files */
};

static const char *const time_formats[] = {
	"%I:%M:%S %p", "%I:%M %p", "%I %p", "%H:%M:%S", "%H:%M", "",
};

static const char *take_fraction(const char *text, int64_t *ret_ns)
{
	int64_t place = SECOND;

	*ret_ns = 0;
	if (*text != '.' && *text != ',')
		return text;
	for (text++; isdigit((unsigned char)*text); text++) {
		place /= 10;
		*ret_ns += place * (*text - '0');
	}
	return text;
}

/*
 * A local time occurs twice when summer time ends. If @zone is not "", it must be the name that the
 * local zone then has.
 */
static bool local_seconds(const struct tm *fields, const char *zone, struct date_choice *ret)
{
	int count = 0;

	for (int summer = 1; summer >= 0; summer--) {
		struct tm local = *fields;
		time_t seconds;

		local.tm_isdst = summer;
		seconds = mktime(&local);
		if (local.tm_isdst != summer || (*zone && strcasecmp(zone, local.tm_zone) != 0))
			continue;
		if (!count++ || seconds < ret->first)
			ret->first = seconds;
		if (count == 1 || seconds > ret->last)
			ret->last = seconds;
	}
	return count;
}

/* Converts @fields to seconds since 1970. @zone is the rest of the text: a time zone, or "". */
static bool to_seconds(struct tm *fields, const char *zone, struct date_choice *ret)
{
	struct tm offset = {}, checked = *fields;

	/*
	 * Refuse 31 February, which mktime() would turn into March, and years that 64-bit ns cannot
	 * hold (from 2262 on).
	 */
	timegm(&checked);
	if (checked.tm_mday != fields->tm_mday || fields->tm_year < 70 || fields->tm_year > 361)
		return false;

	zone += strspn(zone, " ");
	if (local_seconds(fields, zone, ret))
		return true;
	/* The start of summer time skipped this time. */
	if (!*zone) {
		fields->tm_isdst = -1;
		ret->first = ret->last = mktime(fields);
		return true;
	}
	if (strcasecmp(zone, "UTC") != 0 && strcasecmp(zone, "GMT") != 0) {
		zone = strptime(zone, "%z", &offset);
		if (!zone || *zone)
			return false;
	}
	ret->first = ret->last = timegm(fields) - offset.tm_gmtoff;
	return true;
}

static bool parse_time_of_day(const char *text, const struct tm *day, struct date_choice *ret)
{
	text += strspn(text, " ,T");
	for (size_t i = 0; i < ARRAY_SIZE(time_formats); i++) {
		struct tm fields = *day;
		const char *rest = strptime(text, time_formats[i], &fields);
		int64_t fraction;

		if (rest && to_seconds(&fields, take_fraction(rest, &fraction), ret)) {
			ret->first = ret->first * SECOND + fraction;
			ret->last = ret->last * SECOND + fraction;
			return true;
		}
	}
	return false;
}

static bool parse_ago(const char *text, int64_t now, int64_t *ret)
{
	size_t length = strlen(text);
	char amount[64];
	uint64_t ns;

	if (length < 4 || length > sizeof(amount) || strcasecmp(text + length - 4, " ago") != 0)
		return false;
	text_copy(amount, sizeof(amount), text, length - 4);
	if (!parse_duration(amount, &ns))
		return false;
	*ret = now - (int64_t)ns;
	return true;
}

static struct tm midnight(int64_t now, int days_back)
{
	time_t seconds = now / SECOND;
	struct tm day = {};

	localtime_r(&seconds, &day);
	day.tm_mday -= days_back;
	day.tm_hour = day.tm_min = day.tm_sec = 0;
	timegm(&day);
	return day;
}

/* date(1) puts the day of the week first, and in some locales the year last, after the zone. */
static bool parse_day_and_time(const char *text, struct tm day, struct date_choice *ret)
{
	const char *rest = strptime(text, "%a", &(struct tm){});
	char copy[128], *year;
	bool has_year;

	if (rest && (*rest == ' ' || *rest == ','))
		text = rest + strspn(rest, " ,");
	if (!isalnum((unsigned char)*text) || strlen(text) >= sizeof(copy))
		return false;
	text_copy(copy, sizeof(copy), text, strlen(text));
	year = strrchr(copy, ' ');
	has_year = year && strchr(copy, ':') && strspn(year + 1, "0123456789") == 4 && !year[5];
	if (has_year) {
		strptime(year, "%Y", &day);
		*year = '\0';
	}

	for (size_t i = 0; i < ARRAY_SIZE(day_formats); i++) {
		struct tm fields = day;

		rest = strptime(copy, day_formats[i], &fields);
		if (rest && (!has_year || fields.tm_year == day.tm_year) &&
		    parse_time_of_day(rest, &fields, ret))
			return true;
	}
	return false;
}

bool parse_date(const char *text, int64_t now, struct date_choice *ret)
{
	bool yesterday = !strncasecmp(text, "yesterday", 9);
	struct tm today = midnight(now, yesterday);
	uint64_t ns = now;

	if (!strcasecmp(text, "now") || (*text == '@' && parse_duration(text + 1, &ns))) {
		ret->first = ret->last = (int64_t)ns;
		return true;
	}
	if (yesterday || !strncasecmp(text, "today", 5))
		return parse_time_of_day(text + (yesterday ? 9 : 5), &today, ret);
	if (parse_day_and_time(text, today, ret))
		return true;
	if (isdigit((unsigned char)*text) && parse_time_of_day(text, &today, ret))
		return true;
	if (!parse_ago(text, now, &ret->first))
		return false;
	ret->last = ret->first;
	return true;
}

struct short_text format_date(int64_t ns)
{
	struct short_text out = { "" };
	time_t seconds = ns / SECOND;
	struct tm local;

	if (localtime_r(&seconds, &local))
		strftime(out.text, sizeof(out.text), "%F %T", &local);
	return out;
}

struct date_text format_exact_date(int64_t ns)
{
	struct date_text out = { "" };
	time_t seconds = ns / SECOND;
	struct tm local;
	size_t length;
	long minutes;

	if (ns < 0 || !localtime_r(&seconds, &local))
		return out;
	minutes = labs(local.tm_gmtoff) / 60;
	length = strftime(out.text, sizeof(out.text), "%FT%T", &local);
	snprintf(out.text + length, sizeof(out.text) - length, ".%09d%c%02d:%02d",
		 (int)(ns % SECOND), local.tm_gmtoff < 0 ? '-' : '+', (int)(minutes / 60),
		 (int)(minutes % 60));
	return out;
}
