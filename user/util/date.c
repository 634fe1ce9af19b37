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

#define SECOND ((int64_t)NSEC_PER_SEC)

static const char *const day_formats[] = {
	"%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%b %d, %Y", "%b %d %Y", "%d %b", "%b %d", "",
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

/* Converts @fields to seconds since 1970. @zone is the rest of the text: a time zone, or "". */
static bool to_seconds(struct tm *fields, const char *zone, time_t *ret)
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
	if (!*zone) {
		fields->tm_isdst = -1;
		*ret = mktime(fields);
		return true;
	}
	if (strcasecmp(zone, "UTC") != 0 && strcasecmp(zone, "GMT") != 0) {
		zone = strptime(zone, "%z", &offset);
		if (!zone || *zone)
			return false;
	}
	*ret = timegm(fields) - offset.tm_gmtoff;
	return true;
}

static bool parse_time_of_day(const char *text, const struct tm *day, int64_t *ret)
{
	text += strspn(text, " ,T");
	for (size_t i = 0; i < ARRAY_SIZE(time_formats); i++) {
		struct tm fields = *day;
		const char *rest = strptime(text, time_formats[i], &fields);
		int64_t fraction;
		time_t seconds;

		if (rest && to_seconds(&fields, take_fraction(rest, &fraction), &seconds)) {
			*ret = seconds * SECOND + fraction;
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

bool parse_date(const char *text, int64_t now, int64_t *ret)
{
	bool yesterday = !strncasecmp(text, "yesterday", 9);
	struct tm today = midnight(now, yesterday);
	uint64_t ns = now;

	if (!strcasecmp(text, "now") || (*text == '@' && parse_duration(text + 1, &ns))) {
		*ret = (int64_t)ns;
		return true;
	}
	if (yesterday || !strncasecmp(text, "today", 5))
		return parse_time_of_day(text + (yesterday ? 9 : 5), &today, ret);

	for (size_t i = 0; i < ARRAY_SIZE(day_formats) && isalnum((unsigned char)*text); i++) {
		struct tm day = today;
		const char *rest = strptime(text, day_formats[i], &day);

		if (rest && parse_time_of_day(rest, &day, ret))
			return true;
	}
	return parse_ago(text, now, ret);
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
