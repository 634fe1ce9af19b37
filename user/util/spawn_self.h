/* SPDX-License-Identifier: MIT */
/* Starts this program again, for a job that needs a process of its own. */
#ifndef UTIL_SPAWN_SELF_H
#define UTIL_SPAWN_SELF_H

#include <sys/types.h>

/*
 * main() knows the job by @argument. Each @fds[N] that is not negative becomes the child's
 * descriptor N, in rising order of N. The child has all signals blocked: Ctrl-C and systemd signal
 * it too, but its parent still needs it while it stops. Returns 0 or a negative errno.
 */
int spawn_self(const char *argument, const int *fds, int count, pid_t *ret_pid);

/* Waits for the child's end. */
void await_child(pid_t pid);

#endif /* UTIL_SPAWN_SELF_H */
