/* SPDX-License-Identifier: MIT */
/* The files of a history, which are named for their tier and period: hours-20260305T000000Z.db. */
#ifndef HISTORY_DIRECTORY_H
#define HISTORY_DIRECTORY_H

#include <limits.h>
#include <stdbool.h>

#include "history/interval.h"

#define HISTORY_DIRECTORY "/var/lib/ptwho/history"

/* A corrupt file is set aside under its name and this. */
#define CORRUPT_SUFFIX ".corrupt"

struct file_name {
	enum tier tier;
	bool is_corrupt;
	int64_t date; /* at which its period begins */
};

struct file_path {
	char text[PATH_MAX];
};

/* The file that holds @date. */
struct file_name history_file_for(enum tier tier, int64_t date);
struct file_path history_path(const char *directory, const struct file_name *name);

/*
 * Lists them by tier, finest first, and then by date. Other files are ignored. The caller frees the
 * array. Returns 0 or a negative errno.
 */
int history_list(const char *directory, struct file_name **ret, size_t *ret_count);

#endif /* HISTORY_DIRECTORY_H */
