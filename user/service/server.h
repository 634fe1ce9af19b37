/* SPDX-License-Identifier: MIT */
/* The collector's socket, for its own user and root. Each client has a thread. */
#ifndef SERVICE_SERVER_H
#define SERVICE_SERVER_H

#include "service/collector.h"

/* A top keeps its place for as long as it likes, so some places are left for snapshots. */
#define SERVER_MAX_WATCHERS 16
#define SERVER_MAX_CLIENTS  24

struct server;

/*
 * Replaces a socket that nobody listens on. Returns -EADDRINUSE if somebody does, and -ENOTSOCK if
 * something else has that name.
 */
int server_open(const char *path, struct collector *collector, struct server **ret);

/* Call server_accept() whenever this is readable. */
int server_fd(const struct server *server);
void server_accept(struct server *server);

/*
 * Accepts NULL. Returns -ETIMEDOUT if a client's thread is stuck writing a snapshot. That thread
 * then still uses the collector.
 */
int server_close(struct server *server, uint64_t deadline);

#endif /* SERVICE_SERVER_H */
