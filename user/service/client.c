// SPDX-License-Identifier: MIT
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "service/client.h"
#include "service/protocol.h"

#define SNAPSHOT_PATIENCE_SECONDS 120

int client_connect(const char *path)
{
	struct sockaddr_un address;
	int fd, err = protocol_address(path, &address);

	if (err)
		return err;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	err = protocol_set_patience(fd, PROTOCOL_PATIENCE_SECONDS);
	if (!err && connect(fd, (struct sockaddr *)&address, sizeof(address)))
		err = errno == EAGAIN ? -ETIMEDOUT : -errno;
	if (err)
		close(fd);
	return err ?: fd;
}

static int ask(int fd, enum request_kind kind, time_t patience)
{
	struct message message = { PROTOCOL_VERSION, kind };
	int err = protocol_set_patience(fd, patience);

	if (!err)
		err = protocol_send(fd, &message, sizeof(message));
	/* A collector that refuses a client sends the error before it hangs up, so read anyway. */
	if (!err || err == -ECONNRESET)
		err = protocol_receive(fd, &message, sizeof(message));
	if (err)
		return err;
	return message.version == PROTOCOL_VERSION ? -message.error : -EPROTO;
}

int client_view(int fd, struct view *ret, uint64_t *ret_reach)
{
	int err = ask(fd, REQUEST_VIEW, PROTOCOL_PATIENCE_SECONDS);

	return err ?: protocol_receive_view(fd, ret, ret_reach);
}

int client_snapshot(int fd, bool trigger, struct snapshot_file *ret)
{
	/*
	 * A snapshot may take long, so first learn whether the collector runs at all. A stopped one
	 * then also finds no request later, for a file that nobody waits for.
	 */
	int err = ask(fd, REQUEST_PING, PROTOCOL_PATIENCE_SECONDS), received;

	*ret->path = '\0';
	if (err)
		return err;
	err = ask(fd, trigger ? REQUEST_TRIGGER : REQUEST_SNAPSHOT, SNAPSHOT_PATIENCE_SECONDS);
	received = err;
	/* No path follows if the request was not taken. */
	if (err != -ETIMEDOUT)
		received = protocol_receive(fd, ret, sizeof(*ret));
	ret->path[received ? 0 : PATH_MAX - 1] = '\0';
	return err ?: received;
}
