/* SPDX-License-Identifier: MIT */
/* What passes through the collector's socket. Both ends are the same program on the same host. */
#ifndef SERVICE_PROTOCOL_H
#define SERVICE_PROTOCOL_H

#include <sys/un.h>

#include "stats/view.h"

/*
 * The version includes the size of a struct, in case someone changes that and forgets the number.
 */
#define PROTOCOL_VERSION \
	((uint32_t)(2 << 24 | sizeof(struct view_row) << 12 | sizeof(struct view_head)))

#define PROTOCOL_MAX_ROWS (1u << 22)

enum request_kind {
	REQUEST_VIEW,	  /* answered by a struct view_head, the CPUs and the rows */
	REQUEST_SNAPSHOT, /* by a struct snapshot_file, after an error too */
	REQUEST_TRIGGER,  /* likewise */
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
	uint32_t cpu_count, row_count;
	uint64_t reach; /* of the flight recorder */
};

/* These return 0 or a negative errno, -ECONNRESET if the other end has gone. */
int protocol_send(int fd, const void *bytes, size_t size);
int protocol_receive(int fd, void *bytes, size_t size);

/* Returns 0 or -ENAMETOOLONG. */
int protocol_address(const char *path, struct sockaddr_un *ret);

#endif /* SERVICE_PROTOCOL_H */
