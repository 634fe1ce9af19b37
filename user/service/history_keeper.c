// SPDX-License-Identifier: MIT
#include "service/history_keeper.h"

#include <unistd.h>

#include "service/capture_dir.h"

static void tell_of_corruption(void *context, const char *path)
{
	const struct history_keeper *keeper = context;

	keeper->notify(&(struct notice){ NOTICE_HISTORY_SET_ASIDE, .path = path });
}

int history_keeper_open(struct history_keeper *keeper)
{
	const struct history_config *config = keeper->config;
	const struct store_config store = {
		config->directory,
		config->retention,
		{ config->captures, config->snapshots, config->replayed },
		tell_of_corruption,
		keeper,
	};
	int fd;

	if (keeper->store)
		return 0;
	fd = open_own_directory(config->directory);
	if (fd < 0)
		return fd;
	close(fd);
	return history_store_open(&store, &keeper->store);
}

static void drop_store(struct history_keeper *keeper)
{
	history_store_close(keeper->store);
	keeper->store = NULL;
}

int history_keeper_close(struct history_keeper *keeper)
{
	int err = keeper->store ? history_store_flush(keeper->store) : 0;

	drop_store(keeper);
	return err;
}

/* Each try may wait for the reader, so there is one a minute. */
static bool should_catch_up(const struct history_store *store, const struct interval *interval)
{
	return history_store_is_behind(store) &&
	       !(interval_end_date(interval) % tiers[TIER_MINUTES].ns);
}

static int try_to_store(struct history_keeper *keeper, const struct interval *interval,
			const struct rowset *rows)
{
	int err = history_keeper_open(keeper);

	if (!err)
		err = history_store_add(keeper->store, interval, rows);
	if ((err && err != -EEXIST) || should_catch_up(keeper->store, interval))
		drop_store(keeper);
	return err;
}

int history_keeper_store(struct history_keeper *keeper, const struct interval *interval,
			 const struct rowset *rows, uint64_t *ret_bytes)
{
	int err = try_to_store(keeper, interval, rows);

	/* A corrupt file has been set aside by now, and a missing one is made again. */
	if (err == HISTORY_CORRUPT || err == -ENOENT) {
		err = try_to_store(keeper, interval, rows);
		if (err == -EEXIST)
			err = 0;
	}
	*ret_bytes = keeper->store ? history_store_bytes(keeper->store) : 0;
	return err;
}
