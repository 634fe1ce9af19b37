/* SPDX-License-Identifier: MIT */
/* The stream from one VM's agent. The guest is not trusted: each fault ends only this stream. */
#ifndef GUEST_LINK_H
#define GUEST_LINK_H

#include "guest/vm.h"
#include "util/util.h"

#define LINK_BYTES_PER_SECOND (512u << 10)
#define LINK_BURST_BYTES      (8u << 20) /* twice a full table */
#define LINK_PATIENCE_NS      (2 * NSEC_PER_SEC)

enum guest_trouble {
	GUEST_FINE,
	GUEST_GARBAGE,
	GUEST_FLOOD,
	GUEST_SILENT,	/* it sent nothing for LINK_PATIENCE_NS, or its timestamps lag by as much */
	GUEST_GONE,	/* it closed the stream */
	GUEST_OVERFULL, /* more than GUEST_MAX_SPACES; the stream goes on */
	GUEST_TWICE,	/* a second source of names for one VM was refused */
	GUEST_STRANGER, /* the channel's other end is no VM that we know, or could be several */
	GUEST_NOT_ROOT, /* a guest's process without privilege was refused */
	GUEST_NO_FOLDER, /* a socket's folder does not exist yet */
	GUEST_NO_LISTEN, /* a socket could not be made, though its folder has come */
	GUEST_TOO_MANY,	 /* a limit has kept a pattern from finding all its channels */
	GUEST_NO_ANSWER, /* at the end: no agent was ever heard on the channel */
};

/* Zero-initialised, it is closed and may send a whole burst. */
struct link {
	bool open;
	int fd;
	uint64_t greeted; /* the host's time at the agent's greeting, or 0 */
	uint64_t debt;	  /* bytes sent beyond the rate limit; kept across reconnections */
	uint64_t debt_time;
	bool is_ahead; /* the buffer's first message was dated after the last call's time */
	size_t filled;
	uint8_t *buffer;
};

/* Takes @fd, even on failure. Returns 0 or -ENOMEM. */
int link_open(struct link *link, int fd);
void link_close(struct link *link);
/* Closes it, and voids the VM's names if they are its agent's. Returns the sink's error. */
int link_end(struct link *link, struct guest_vm *vm, struct record_sink *sink);

/* Sends a WIRE_ASK_ byte. It is dropped if the socket is full, as the agent is not reading. */
void link_ask(const struct link *link, char request);

/*
 * Reads the pending messages, and sends their records to @sink. Returns GUEST_FINE, another enum
 * guest_trouble, or the sink's error. In the last two cases it has closed the link and, if an agent
 * had greeted on it, voided the VM's names.
 */
int link_read(struct link *link, struct guest_vm *vm, const struct host_moment *now,
	      struct record_sink *sink);

#endif /* GUEST_LINK_H */
