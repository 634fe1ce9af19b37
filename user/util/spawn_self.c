// SPDX-License-Identifier: MIT
#include "util/spawn_self.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

int spawn_self(const char *argument, const int *fds, int count, pid_t *ret_pid)
{
	char *arguments[] = { "ptwho", (char *)argument, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	int err = posix_spawn_file_actions_init(&actions);

	if (err)
		return -err;
	for (int fd = 0; fd < count && !err; fd++) {
		if (fds[fd] >= 0)
			err = posix_spawn_file_actions_adddup2(&actions, fds[fd], fd);
	}
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	if (!err)
		err = posix_spawn(ret_pid, "/proc/self/exe", &actions, &attributes, arguments,
				  environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return -err;
}

void await_child(pid_t pid)
{
	while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
		;
}
