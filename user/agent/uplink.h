/* SPDX-License-Identifier: MIT */
/* The guest's end of a channel. */
#ifndef AGENT_UPLINK_H
#define AGENT_UPLINK_H

#include "guest/wire.h"

/*
 * Each returns a descriptor or a negative errno. A serial @port is a device's path, or the name
 * that the VMM gave the virtio-serial port. -ENOTCONN means that nobody is listening on the host.
 */
int uplink_open_serial(const char *port);
int uplink_open_vsock(uint32_t port);

/* Returns 0, the error of a write, or -ETIMEDOUT if the host has stopped reading. */
int uplink_send(int fd, const struct message_list *list);

/*
 * Waits for a request from the host, a signal or the timeout. Returns WIRE_ASK_RESTATE if that was
 * asked, -ENOTCONN if the host has gone, and else 0.
 */
int uplink_wait(int fd, int timeout_ms);

#endif /* AGENT_UPLINK_H */
