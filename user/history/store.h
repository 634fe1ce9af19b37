/* SPDX-License-Identifier: MIT */
/*
 * Writes a history: takes intervals of seconds, sums them into the coarser tiers, and deletes what
 * has expired. It is for one thread, and it waits for the disk.
 *
 * Each interval is one transaction in one file. A coarser interval is summed from the finer file,
 * not from memory. So whatever a crash leaves is sound, and the next opening only has to sum the
 * intervals that no coarser tier covers yet. The same mends any error: close it, and open it again.
 */
#ifndef HISTORY_STORE_H
#define HISTORY_STORE_H

#include "history/coverage.h"
#include "history/file.h"
#include "history/retention.h"

#define MAX_PLACES 3

/* Its strings have to outlive the store. */
struct store_config {
	const char *directory;
	struct retention retention;
	const char *places[MAX_PLACES]; /* see history_file_places(); each may be NULL or empty */
	/* A corrupt file has been renamed to @path. */
	void (*set_aside)(void *context, const char *path);
	void *context;
};

struct history_store;

/* The directory must exist. These return 0 or an error of history/file.h. */
int history_store_open(const struct store_config *config, struct history_store **ret);
/* Returns -EEXIST, and is still sound, if the history has any of that time already. */
int history_store_add(struct history_store *store, const struct interval *interval,
		      const struct rowset *rows);
/* Sums the minute and the hour that have not ended. */
int history_store_flush(struct history_store *store);
/* Accepts NULL. */
void history_store_close(struct history_store *store);

/* Whether a reader has kept a coarser tier from being written. Opening it again catches up. */
bool history_store_is_behind(const struct history_store *store);
const struct coverage *history_store_coverage(const struct history_store *store);
uint64_t history_store_bytes(const struct history_store *store);

#endif /* HISTORY_STORE_H */
