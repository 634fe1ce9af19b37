// SPDX-License-Identifier: MIT
#include "history/directory.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "util/array.h"
#include "util/util.h"

#define STAMP "%Y%m%dT%H%M%SZ"

struct file_name history_file_for(enum tier tier, int64_t date)
{
	return (struct file_name){ tier, .date = round_date_down(date, tiers[tier].file_ns) };
}

struct file_path history_path(const char *directory, const struct file_name *name)
{
	time_t seconds = name->date / (int64_t)NSEC_PER_SEC;
	struct file_path path;
	struct tm time;
	char stamp[32];

	strftime(stamp, sizeof(stamp), STAMP, gmtime_r(&seconds, &time));
	/* SQLite would take a relative path that begins with "file:" for a URI. */
	snprintf(path.text, sizeof(path.text), "%s%s/%s-%s.db%s",
		 strncmp(directory, "file:", 5) != 0 ? "" : "./", directory, tiers[name->tier].name,
		 stamp, name->is_corrupt ? CORRUPT_SUFFIX : "");
	return path;
}

static bool parse_name(const char *text, struct file_name *ret)
{
	const char *stamp = strchr(text, '-');
	struct tm time = {};
	int64_t date;

	if (!stamp || !strptime(stamp + 1, STAMP, &time) ||
	    __builtin_mul_overflow(timegm(&time), NSEC_PER_SEC, &date) || date < 0 ||
	    date > MAX_DATE)
		return false;
	for (int i = 0; i < 2 * TIERS; i++) {
		*ret = history_file_for(i / 2, date);
		ret->is_corrupt = i % 2;
		if (!strcmp(history_path("", ret).text + 1, text))
			return true;
	}
	return false;
}

static int compare_names(const void *left, const void *right)
{
	const struct file_name *a = left, *b = right;

	if (a->tier != b->tier)
		return a->tier < b->tier ? -1 : 1;
	return (a->date > b->date) - (a->date < b->date);
}

int history_list(const char *directory, struct file_name **ret, size_t *ret_count)
{
	DIR *stream = opendir(directory);
	struct file_name *names = NULL;
	size_t count = 0, capacity = 0;
	const struct dirent *entry;
	int err = 0;

	if (!stream)
		return -errno;
	while (!err && (entry = readdir(stream))) {
		err = array_reserve(&names, &capacity, count + 1);
		if (!err && parse_name(entry->d_name, &names[count]))
			count++;
	}
	closedir(stream);
	if (err) {
		free(names);
		return err;
	}
	if (count)
		qsort(names, count, sizeof(*names), compare_names);
	*ret = names;
	*ret_count = count;
	return 0;
}
