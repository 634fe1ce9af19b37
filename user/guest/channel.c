// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "guest/channel.h"
#include "util/parse.h"

#define SOCKET_FLAGS	   (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define BACKLOG		   128
#define LAST_RESERVED_PORT 1023

static bool copy_part(char *to, size_t size, const char *from, size_t length)
{
	if (!length || length >= size)
		return false;
	memcpy(to, from, length);
	return true;
}

static bool parse_path(const char *text, const char *prefix, struct channel_spec *spec)
{
	size_t skip = strlen(prefix);

	return !strncmp(text, prefix, skip) &&
	       copy_part(spec->path, sizeof(spec->path), text + skip, strlen(text + skip));
}

static bool parse_kind(const char *text, struct channel_spec *ret)
{
	const char *named = strstr(text, "=connect:");
	uint64_t port;

	*ret = (struct channel_spec){ CHANNEL_LISTEN };
	if (parse_path(text, "listen:", ret))
		return true;
	if (!strcmp(text, "libvirt"))
		text = "libvirt:" CHANNEL_LIBVIRT_FOLDER;
	if (parse_path(text, "libvirt:", ret)) {
		ret->kind = CHANNEL_LIBVIRT;
		return true;
	}
	if (!strncmp(text, "vsock:", strlen("vsock:"))) {
		if (!parse_number(text + strlen("vsock:"), &port) || port >= VMADDR_PORT_ANY)
			return false;
		*ret = (struct channel_spec){ CHANNEL_VSOCK, port };
		return true;
	}
	ret->kind = CHANNEL_CONNECT;
	return parse_path(text, "connect:", ret) ||
	       (named && copy_part(ret->vm, sizeof(ret->vm), text, named - text) &&
		parse_path(named + 1, "connect:", ret));
}

bool channel_parse(const char *text, struct channel_spec *ret)
{
	const char *wildcard, *name;

	if (!parse_kind(text, ret))
		return false;
	wildcard = strpbrk(ret->path, "*?[");
	name = strrchr(ret->path, '/');
	/* A socket that we make has no name to be found by, so only its folder can be a pattern. */
	if (ret->kind == CHANNEL_LISTEN)
		ret->is_pattern = wildcard && name && wildcard < name;
	else
		ret->is_pattern = wildcard || ret->kind == CHANNEL_LIBVIRT;
	return true;
}

static int close_with(int fd, int err)
{
	close(fd);
	return err;
}

static struct sockaddr_un unix_address(const struct channel_spec *spec)
{
	struct sockaddr_un address = { AF_UNIX };

	memcpy(address.sun_path, spec->path, sizeof(address.sun_path));
	return address;
}

static int identify_process(int fd, struct channel_peer *peer)
{
	struct ucred credentials;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials,
		       &(socklen_t){ sizeof(credentials) }))
		return close_with(fd, -errno);
	*peer = (struct channel_peer){ .pid = credentials.pid };
	return fd;
}

int channel_connect(const struct channel_spec *spec, struct channel_peer *ret)
{
	struct sockaddr_un address = unix_address(spec);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);

	if (fd < 0)
		return -errno;
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return close_with(fd, -errno);
	return identify_process(fd, ret);
}

/* Removes the socket that a killed recorder left behind, but no other file and no live socket. */
static void remove_dead_socket(const struct channel_spec *spec)
{
	struct channel_peer peer;
	struct stat file;
	int fd;

	if (lstat(spec->path, &file) || !S_ISSOCK(file.st_mode))
		return;
	fd = channel_connect(spec, &peer);
	if (fd >= 0)
		close(fd);
	else if (fd == -ECONNREFUSED)
		unlink(spec->path);
}

/* A jailed VMM is not root, so anyone may connect. The agent server then accepts only VMMs. */
static int bind_path(int fd, const struct channel_spec *spec)
{
	struct sockaddr_un address = unix_address(spec);

	remove_dead_socket(spec);
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)))
		return -1;
	return fchmodat(AT_FDCWD, spec->path, 0666, AT_SYMLINK_NOFOLLOW);
}

static int bind_port(int fd, const struct channel_spec *spec)
{
	struct sockaddr_vm address = { AF_VSOCK, .svm_port = spec->port,
				       .svm_cid = VMADDR_CID_ANY };

	return bind(fd, (struct sockaddr *)&address, sizeof(address));
}

int channel_listen(const struct channel_spec *spec, struct channel_listener *ret)
{
	bool vsock = spec->kind == CHANNEL_VSOCK;
	int fd = socket(vsock ? AF_VSOCK : AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
	struct stat file = {};

	if (fd < 0)
		return -errno;
	if ((vsock ? bind_port(fd, spec) : bind_path(fd, spec)) || listen(fd, BACKLOG) ||
	    (!vsock && lstat(spec->path, &file)))
		return close_with(fd, -errno);
	*ret = (struct channel_listener){ fd, file.st_dev, file.st_ino };
	return 0;
}

/* A bound socket holds on to its inode, so no other file can have that number. */
bool channel_is_listening(const struct channel_spec *spec, const struct channel_listener *listener)
{
	struct stat file;

	if (listener->fd < 0 || spec->kind != CHANNEL_LISTEN)
		return listener->fd >= 0;
	return !lstat(spec->path, &file) && file.st_dev == listener->device &&
	       file.st_ino == listener->inode;
}

int channel_accept(const struct channel_spec *spec, int listener, struct channel_peer *ret)
{
	struct sockaddr_vm address = {};
	int fd = accept4(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) },
			 SOCKET_FLAGS);

	if (fd < 0)
		return -errno;
	if (spec->kind != CHANNEL_VSOCK)
		return identify_process(fd, ret);
	if (address.svm_port > LAST_RESERVED_PORT)
		return close_with(fd, -EACCES);
	*ret = (struct channel_peer){ .cid = address.svm_cid };
	return fd;
}

void channel_stop_listening(const struct channel_spec *spec, struct channel_listener *listener)
{
	if (spec->kind == CHANNEL_LISTEN && channel_is_listening(spec, listener))
		unlink(spec->path);
	if (listener->fd >= 0)
		close(listener->fd);
	listener->fd = -1;
}
