// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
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
	/* With VM=, whichever match of a pattern answered first would name that VM's processes. */
	wildcard = *ret->vm ? NULL : strpbrk(ret->path, "*?[");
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

/* A path to the very file that is open, whatever has become of its name. */
static struct sockaddr_un address_of_file(int file)
{
	struct sockaddr_un address = { AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", file);
	return address;
}

static const char *file_name(const struct channel_spec *spec)
{
	const char *slash = strrchr(spec->path, '/');

	return slash ? slash + 1 : spec->path;
}

static bool others_can_write(int folder)
{
	struct stat status;

	return fstat(folder, &status) || (status.st_uid && status.st_uid != geteuid()) ||
	       status.st_mode & (S_IWGRP | S_IWOTH);
}

/* Goes a name at a time, since RestrictSUIDSGID= in the service's unit takes openat2() away. */
static int open_folder(const struct channel_spec *spec, enum channel_links links)
{
	const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
	int folder = open(*spec->path == '/' ? "/" : ".", flags);
	char path[sizeof(spec->path)] = "", *rest = path;
	const char *name;

	if (folder < 0)
		return -errno;
	memcpy(path, spec->path, file_name(spec) - spec->path);
	while (folder >= 0 && (name = strtok_r(rest, "/", &rest))) {
		bool follow = links == CHANNEL_ANY_LINKS || !others_can_write(folder);
		int next = openat(folder, name, follow ? flags : flags | O_NOFOLLOW);

		folder = close_with(folder, next < 0 ? -errno : next);
	}
	return folder;
}

/* Opens a socket's file, unless @name is a symbolic link or one of several hard links. */
static int open_socket_file(int folder, const char *name, struct stat *ret)
{
	int file = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

	if (file < 0)
		return -errno;
	if (fstat(file, ret) || !S_ISSOCK(ret->st_mode) || ret->st_nlink != 1)
		return close_with(file, -ENOTSOCK);
	return file;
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

static int connect_to(struct sockaddr_un address)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);

	if (fd < 0)
		return -errno;
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return close_with(fd, -errno);
	return fd;
}

static int connect_in(int folder, const char *name)
{
	struct stat status;
	int file = open_socket_file(folder, name, &status);

	return file < 0 ? file : close_with(file, connect_to(address_of_file(file)));
}

int channel_connect(const struct channel_spec *spec, enum channel_links links,
		    struct channel_peer *ret)
{
	int fd;

	if (links == CHANNEL_ANY_LINKS) {
		fd = connect_to(unix_address(spec));
	} else {
		int folder = open_folder(spec, links);

		if (folder < 0)
			return folder;
		fd = close_with(folder, connect_in(folder, file_name(spec)));
	}
	return fd < 0 ? fd : identify_process(fd, ret);
}

/* Removes the socket that a killed recorder left behind, but no other file and no live socket. */
static void remove_dead_socket(int folder, const char *name)
{
	int fd = connect_in(folder, name);

	if (fd >= 0)
		close(fd);
	else if (fd == -ECONNREFUSED)
		unlinkat(folder, name, 0);
}

/*
 * A jailed VMM is not root, so anyone may connect. The agent server then accepts only VMMs. The
 * folder's owner may have put another file in the socket's place since bind().
 */
static int let_anyone_connect(int folder, const char *name, struct stat *ret)
{
	int file = open_socket_file(folder, name, ret);
	struct sockaddr_un address = address_of_file(file);

	if (file < 0)
		return file;
	return close_with(file, chmod(address.sun_path, 0666) ? -errno : 0);
}

static int bind_path(int fd, const struct channel_spec *spec, enum channel_links links,
		     struct stat *ret)
{
	struct sockaddr_un address = unix_address(spec);
	const char *name = file_name(spec);
	int folder = open_folder(spec, links);

	if (folder < 0)
		return folder;
	if (links == CHANNEL_SAFE_LINKS &&
	    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", folder,
		     name) >= (int)sizeof(address.sun_path))
		return close_with(folder, -ENAMETOOLONG);
	remove_dead_socket(folder, name);
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)))
		return close_with(folder, -errno);
	return close_with(folder, let_anyone_connect(folder, name, ret));
}

static int bind_port(int fd, const struct channel_spec *spec)
{
	struct sockaddr_vm address = { AF_VSOCK, .svm_port = spec->port,
				       .svm_cid = VMADDR_CID_ANY };

	return bind(fd, (struct sockaddr *)&address, sizeof(address)) ? -errno : 0;
}

int channel_listen(const struct channel_spec *spec, enum channel_links links,
		   struct channel_listener *ret)
{
	bool vsock = spec->kind == CHANNEL_VSOCK;
	int fd = socket(vsock ? AF_VSOCK : AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
	struct stat file = {};
	int err;

	if (fd < 0)
		return -errno;
	err = vsock ? bind_port(fd, spec) : bind_path(fd, spec, links, &file);
	if (err)
		return close_with(fd, err);
	if (listen(fd, BACKLOG))
		return close_with(fd, -errno);
	*ret = (struct channel_listener){ fd, file.st_dev, file.st_ino };
	return 0;
}

/* A bound socket holds on to its inode, so no other file can have that number. */
static bool is_at(const struct channel_listener *listener, int folder, const char *path)
{
	struct stat file;

	return !fstatat(folder, path, &file, AT_SYMLINK_NOFOLLOW) &&
	       file.st_dev == listener->device && file.st_ino == listener->inode;
}

bool channel_is_listening(const struct channel_spec *spec, const struct channel_listener *listener)
{
	return listener->fd >= 0 &&
	       (spec->kind != CHANNEL_LISTEN || is_at(listener, AT_FDCWD, spec->path));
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

/* However we came to the folder, it is the right one if our socket is in it. */
static void remove_own_socket(const struct channel_spec *spec,
			      const struct channel_listener *listener)
{
	int folder = open_folder(spec, CHANNEL_ANY_LINKS);

	if (folder < 0)
		return;
	if (is_at(listener, folder, file_name(spec)))
		unlinkat(folder, file_name(spec), 0);
	close(folder);
}

void channel_stop_listening(const struct channel_spec *spec, struct channel_listener *listener)
{
	if (spec->kind == CHANNEL_LISTEN && listener->fd >= 0)
		remove_own_socket(spec, listener);
	if (listener->fd >= 0)
		close(listener->fd);
	listener->fd = -1;
}
