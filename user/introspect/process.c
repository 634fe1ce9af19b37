// SPDX-License-Identifier: MIT
#include "introspect/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/array.h"
#include "util/spawn_self.h"

/* Room for some drains of a large VM's samples, if net.core.wmem_max allows it. */
#define SOCKET_BYTES (4 << 20)

/* Moves @fd above the numbers that the reader gets, so that no dup2() there overwrites it. */
static int lift(int fd)
{
	int lifted;

	if (fd < 0 || fd >= READER_FDS)
		return fd;
	lifted = fcntl(fd, F_DUPFD_CLOEXEC, READER_FDS);
	close(fd);
	return lifted;
}

static int open_in_proc(pid_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return lift(open(path, O_RDONLY | O_CLOEXEC));
}

static enum memory_trouble start_with(struct reader_process *process, const char *argument,
				      pid_t vmm, int fds[READER_FDS])
{
	int ends[2];

	fds[READER_MEM] = open_in_proc(vmm, "mem");
	if (fds[READER_MEM] >= 0)
		fds[READER_PAGEMAP] = open_in_proc(vmm, "pagemap");
	if (fds[READER_PAGEMAP] < 0)
		return errno == EACCES || errno == EPERM ? MEMORY_NO_PERMISSION : MEMORY_NO_READER;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return MEMORY_NO_READER;
	fds[READER_SOCKET] = lift(ends[1]);
	process->socket = ends[0];
	setsockopt(process->socket, SOL_SOCKET, SO_SNDBUF, &(int){ SOCKET_BYTES }, sizeof(int));
	if (!spawn_self(argument, fds, READER_FDS, &process->pid))
		return MEMORY_FINE;
	close(process->socket);
	process->pid = 0;
	return MEMORY_NO_READER;
}

enum memory_trouble reader_process_start(struct reader_process *process, const char *argument,
					 pid_t vmm)
{
	enum memory_trouble trouble;
	int fds[READER_FDS];

	for (int i = 0; i < READER_FDS; i++)
		fds[i] = -1;
	trouble = start_with(process, argument, vmm, fds);
	for (int i = 0; i < READER_FDS; i++) {
		if (fds[i] >= 0)
			close(fds[i]);
	}
	return trouble;
}

void reader_process_stop(struct reader_process *process, struct dying_readers *dying)
{
	if (!process->pid)
		return;
	close(process->socket);
	kill(process->pid, SIGKILL);
	if (dying && !array_reserve(&dying->pids, &dying->capacity, dying->count + 1))
		dying->pids[dying->count++] = process->pid;
	else
		await_child(process->pid);
	process->pid = 0;
}

void dying_readers_reap(struct dying_readers *dying)
{
	for (size_t i = dying->count; i--;) {
		if (waitpid(dying->pids[i], NULL, WNOHANG))
			dying->pids[i] = dying->pids[--dying->count];
	}
}

void dying_readers_done(struct dying_readers *dying)
{
	for (size_t i = 0; i < dying->count; i++)
		await_child(dying->pids[i]);
	free(dying->pids);
}

bool reader_process_send(const struct reader_process *process, const struct request *request,
			 size_t payload_size)
{
	return send(process->socket, request, sizeof(request->kind) + payload_size,
		    MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t reader_process_receive(const struct reader_process *process, struct reply *reply)
{
	ssize_t size = recv(process->socket, reply, sizeof(*reply), MSG_DONTWAIT);

	/* ECONNRESET says that it left requests unread. Its last words still follow. */
	if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
		return 0;
	return size > (ssize_t)sizeof(reply->kind) ? size - (ssize_t)sizeof(reply->kind) : -1;
}
