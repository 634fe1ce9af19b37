/* SPDX-License-Identifier: MIT */
/* Finds the agents' channels of the domains that libvirt runs. */
#ifndef GUEST_LIBVIRT_H
#define GUEST_LIBVIRT_H

#include "guest/channel.h"

/*
 * Reads a running domain's status file. Returns whether it has the agent's port on a socket that we
 * can connect to. libvirt makes that socket, so @ret names the VM, by its VMM's pid. Returns a
 * negative errno if the file cannot be read.
 */
int libvirt_find_channel(const char *status_file, struct channel_spec *ret);

#endif /* GUEST_LIBVIRT_H */
