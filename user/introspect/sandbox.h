/* SPDX-License-Identifier: MIT */
#ifndef INTROSPECT_SANDBOX_H
#define INTROSPECT_SANDBOX_H

/*
 * Gives up every privilege, and every system call but those for using the descriptors of
 * protocol.h and for allocating a bounded amount of memory. Returns 0 or a negative errno.
 */
int sandbox_enter(void);

#endif /* INTROSPECT_SANDBOX_H */
