/* SPDX-License-Identifier: MIT */
/*
 * Sends the minutes and hours of a history to a server. It keeps no state and writes nothing: it
 * asks the server which stretches of time that has, and sends the intervals that lie outside them.
 */
#ifndef FLEET_PUSH_H
#define FLEET_PUSH_H

#include <errno.h>

#include "fleet/clickhouse.h"
#include "history/interval.h"

/* For .skipped(), beside the errors of history/file.h: the file is dated after 2105. */
#define PUSH_TOO_LATE (-EDOM)

struct push {
	struct clickhouse *server;
	const char *directory;
	int64_t first_minute; /* a date. Minutes before it are left out */
	/* Is told of each file that cannot be read. The other files are still sent. */
	void (*skipped)(const char *path, int error);

	uint64_t sent[TIERS]; /* the intervals that the server has acknowledged */
};

/*
 * Returns as the functions of clickhouse.h do, or the errno of reading the directory, or -ENODATA
 * if that has no file of a history.
 */
int fleet_push(struct push *push);

#endif /* FLEET_PUSH_H */
