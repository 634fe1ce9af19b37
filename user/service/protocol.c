// SPDX-License-Identifier: MIT
#include <errno.h>
#include <sys/socket.h>

#include "service/protocol.h"

static int last_error(void)
{
	if (errno == EPIPE)
		return -ECONNRESET;
	return errno == EAGAIN ? -ETIMEDOUT : -errno;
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

int protocol_address(const char *path, struct sockaddr_un *ret)
{
	size_t length = strlen(path);

	if (length >= sizeof(ret->sun_path))
		return -ENAMETOOLONG;
	*ret = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(ret->sun_path, path, length + 1);
	return 0;
}
