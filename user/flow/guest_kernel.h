/* SPDX-License-Identifier: MIT */
/* A running guest's kernel as a binary, from the guest's memory. Its modules are left out. */
#ifndef FLOW_GUEST_KERNEL_H
#define FLOW_GUEST_KERNEL_H

#include "flow/binary.h"
#include "live/introspector.h"

/* A program that calls guest_kernel_read() must run guest_kernel_main() when it is given this. */
#define GUEST_KERNEL_ARGUMENT "--read-guest-kernel"

/*
 * Waits until @deadline while a process without privileges reads it. Returns 0, -ENOEXEC, -EFBIG if
 * it has more than @room bytes, or the sink's error.
 */
int guest_kernel_read(const struct introspected_vm *vm, uint64_t room, uint64_t deadline,
		      struct binary_sink *sink);

/* Returns the exit status. Pass it to _exit(), since its sandbox allows little else. */
int guest_kernel_main(void);

#endif /* FLOW_GUEST_KERNEL_H */
