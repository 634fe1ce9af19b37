/* SPDX-License-Identifier: MIT */
/* What passes through the collector's socket. Both ends are the same program on the same host. */
#ifndef SERVICE_PROTOCOL_H
#define SERVICE_PROTOCOL_H

#include <sys/un.h>

#include "stats/view.h"

/* The version includes the structs' sizes, in case someone changes one and forgets the number. */
#define PROTOCOL_VERSION                                                   \
	((uint32_t)(3 << 24 | sizeof(struct view_row) << 14 |              \
		    (sizeof(struct view_head) + sizeof(struct view_hold) + \
		     sizeof(struct view_cgroup) + sizeof(struct stall))))

enum request_kind {
	REQUEST_VIEW,	  /* answered by protocol_send_view() */
	REQUEST_SNAPSHOT, /* by a struct snapshot_file, after an error too */
	REQUEST_TRIGGER,  /* likewise */
	REQUEST_PING,	  /* by nothing more */
};

/* A request, and the start of its answer. */
struct message {
	uint32_t version;
	uint16_t kind;
	uint16_t error; /* a positive errno */
};

struct view_head {
	struct ptwho_host host;
	struct view_sums sums;
	uint64_t cpu_count, row_count, hold_count, cgroup_count, stall_count;
	uint64_t reach; /* of the flight recorder */
};

/* How long either end waits for what the other should send at once. */
#define PROTOCOL_PATIENCE_SECONDS 10

/* After that long without a byte, connecting, sending and receiving give up. 0 is for ever. */
int protocol_set_patience(int fd, time_t seconds);

/* These return 0 or a negative errno, -ECONNRESET if the other end has gone. */
int protocol_send(int fd, const void *bytes, size_t size);
int protocol_receive(int fd, void *bytes, size_t size);

/* A struct view_head, and then each of the view's arrays. */
int protocol_send_view(int fd, const struct view *view, uint64_t reach);
int protocol_receive_view(int fd, struct view *ret, uint64_t *ret_reach);

/* Returns 0 or -ENAMETOOLONG. */
int protocol_address(const char *path, struct sockaddr_un *ret);

#endif /* SERVICE_PROTOCOL_H */
