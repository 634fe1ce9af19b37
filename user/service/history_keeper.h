/* SPDX-License-Identifier: MIT */
/* Keeps the history's store open by the service's settings, and opens it again after an error. */
#ifndef SERVICE_HISTORY_KEEPER_H
#define SERVICE_HISTORY_KEEPER_H

#include "history/store.h"
#include "service/config.h"

/* Initialise it as { config, notify }. The settings may change while it is closed. */
struct history_keeper {
	const struct history_config *config;
	notice_handler *notify;	     /* gets only NOTICE_HISTORY_SET_ASIDE */
	struct history_store *store; /* or NULL */
};

/* These return 0 or an error of history/file.h. */
int history_keeper_open(struct history_keeper *keeper);
/* Opens it if need be. Returns -EEXIST if the history has any of that time already. */
int history_keeper_store(struct history_keeper *keeper, const struct interval *interval,
			 const struct rowset *rows, uint64_t *ret_bytes);
/* Sums the minute and the hour that have not ended. If that fails, the next opening does it. */
int history_keeper_close(struct history_keeper *keeper);

#endif /* SERVICE_HISTORY_KEEPER_H */
