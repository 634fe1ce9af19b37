// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "service/protocol.h"

#define MAX_ITEMS (1u << 22)

static int last_error(void)
{
	if (errno == EPIPE)
		return -ECONNRESET;
	return errno == EAGAIN ? -ETIMEDOUT : -errno;
}

int protocol_set_patience(int fd, time_t seconds)
{
	struct timeval time = { .tv_sec = seconds };

	if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof(time)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &time, sizeof(time)))
		return -errno;
	return 0;
}

int protocol_send(int fd, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t sent = send(fd, (const char *)bytes + done, size - done, MSG_NOSIGNAL);

		if (sent < 0 && errno != EINTR)
			return last_error();
		done += sent > 0 ? sent : 0;
	}
	return 0;
}

int protocol_receive(int fd, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = recv(fd, (char *)bytes + done, size - done, 0);

		if (!got)
			return -ECONNRESET;
		if (got < 0 && errno != EINTR)
			return last_error();
		done += got > 0 ? got : 0;
	}
	return 0;
}

int protocol_send_view(int fd, const struct view *view, uint64_t reach)
{
	struct view_head head = {
		view->host,	  view->sums,	      view->cpu_count,	 view->row_count,
		view->hold_count, view->cgroup_count, view->stall_count, reach,
	};
	int err = protocol_send(fd, &head, sizeof(head));

	err = err ?: protocol_send(fd, view->cpus, view->cpu_count * sizeof(*view->cpus));
	err = err ?: protocol_send(fd, view->rows, view->row_count * sizeof(*view->rows));
	err = err ?: protocol_send(fd, view->holds, view->hold_count * sizeof(*view->holds));
	err = err ?: protocol_send(fd, view->cgroups, view->cgroup_count * sizeof(*view->cgroups));
	return err ?: protocol_send(fd, view->stalls, view->stall_count * sizeof(*view->stalls));
}

/* Does nothing if *@err is set already. */
static void *receive_array(int fd, uint64_t count, size_t size, int *err)
{
	void *items;

	if (!*err && count > MAX_ITEMS)
		*err = -EPROTO;
	if (*err)
		return NULL;
	items = calloc(count + 1, size);
	*err = items ? protocol_receive(fd, items, count * size) : -ENOMEM;
	return items;
}

int protocol_receive_view(int fd, struct view *ret, uint64_t *ret_reach)
{
	struct view_head head = {};
	int err = protocol_receive(fd, &head, sizeof(head));
	struct view view = {
		.host = head.host,
		.sums = head.sums,
		.cpu_count = head.cpu_count,
		.row_count = head.row_count,
		.hold_count = head.hold_count,
		.cgroup_count = head.cgroup_count,
		.stall_count = head.stall_count,
	};

	view.cpus = receive_array(fd, view.cpu_count, sizeof(*view.cpus), &err);
	view.rows = receive_array(fd, view.row_count, sizeof(*view.rows), &err);
	view.holds = receive_array(fd, view.hold_count, sizeof(*view.holds), &err);
	view.cgroups = receive_array(fd, view.cgroup_count, sizeof(*view.cgroups), &err);
	view.stalls = receive_array(fd, view.stall_count, sizeof(*view.stalls), &err);
	if (err) {
		view_done(&view);
		return err;
	}
	*ret = view;
	*ret_reach = head.reach;
	return 0;
}

int protocol_address(const char *path, struct sockaddr_un *ret)
{
	size_t length = strlen(path);

	if (length >= sizeof(ret->sun_path))
		return -ENAMETOOLONG;
	*ret = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(ret->sun_path, path, length + 1);
	return 0;
}
