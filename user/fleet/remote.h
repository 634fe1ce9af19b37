/* SPDX-License-Identifier: MIT */
/* A ClickHouse server as a source of answers. It has no seconds, and no places of captures. */
#ifndef FLEET_REMOTE_H
#define FLEET_REMOTE_H

#include "fleet/clickhouse.h"
#include "history/source.h"

/* What the readers will need. The less that is, the less the server has to do. */
struct remote_scope {
	bool (*has_host)(const void *context, const char *host);
	/* Optional. Of most kinds, only the hosts on which such a VM has run are then read. */
	bool (*has_vm)(const void *context, const struct subject *vm);
	const void *context;
	bool selects;	     /* a reader of stalls may refuse some subjects of those hosts */
	bool selects_by_pid; /* otherwise processes that differ only in their pids may be joined */
};

/* Takes over @server, which is open, and closes it with the source. Returns 0 or -ENOMEM. */
int history_open_server(struct clickhouse *server, const struct remote_scope *scope,
			struct history_source **ret);

#endif /* FLEET_REMOTE_H */
