/* SPDX-License-Identifier: MIT */
/*
 * Asks a running collector through its socket.
 *
 * Calls return 0 or a negative errno: -ECONNRESET once the collector has gone, -ETIMEDOUT if it
 * does not answer, -EPROTO if it is of another version, -EUSERS if it has too many clients.
 */
#ifndef SERVICE_CLIENT_H
#define SERVICE_CLIENT_H

#include "service/config.h"
#include "stats/view.h"

#define COLLECTOR_SOCKET "/run/ptwho/socket"

/*
 * Returns a descriptor for the calls below, which the caller closes. Or -ENOENT or -ECONNREFUSED if
 * no collector runs, and -EACCES for another user than the collector's.
 */
int client_connect(const char *path);

/*
 * The interval since this connection's last call. The first call only begins one, and is empty.
 * @ret_reach is how far back the flight recorder reaches, in ns.
 */
int client_view(int fd, struct view *ret, uint64_t *ret_reach);

/*
 * Has the flight recorder written to a file, and gives its path. Returns -EOPNOTSUPP if the
 * recorder is off and -ENODATA while it is empty. If writing fails, the path is the directory's.
 * With @trigger, it fires the request trigger instead: see triggers_request().
 */
int client_snapshot(int fd, bool trigger, struct snapshot_file *ret);

#endif /* SERVICE_CLIENT_H */
