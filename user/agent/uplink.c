// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "agent/uplink.h"

#define SEND_PATIENCE_MS 2000
#define BATCH_BYTES	 (32u << 10)

/* Binding these vsock ports takes privilege, and the host accepts only reserved ports. */
#define FIRST_SOURCE_PORT 1023
#define LAST_SOURCE_PORT  512

static bool has_name(const char *name_file, const char *name)
{
	char line[NAME_MAX + 2] = "";
	FILE *file = fopen(name_file, "re");

	if (!file)
		return false;
	if (fgets(line, sizeof(line), file))
		line[strcspn(line, "\n")] = '\0';
	fclose(file);
	return !strcmp(line, name);
}

/* Finds a virtio-serial port by name in sysfs, since /dev/virtio-ports exists only with udev. */
static bool find_port(const char *name, char *path, size_t size)
{
	bool found = false;
	glob_t names;

	if (glob("/sys/class/virtio-ports/*/name", 0, NULL, &names))
		return false;
	for (size_t i = 0; i < names.gl_pathc && !found; i++) {
		found = has_name(names.gl_pathv[i], name);
		if (found)
			snprintf(path, size, "/dev/%s", basename(dirname(names.gl_pathv[i])));
	}
	globfree(&names);
	return found;
}

int uplink_open_serial(const char *port)
{
	struct pollfd device = { .events = POLLOUT };
	char path[PATH_MAX];
	struct stat file;

	if (strchr(port, '/'))
		snprintf(path, sizeof(path), "%s", port);
	else if (!find_port(port, path, sizeof(path)))
		return -ENOENT;
	device.fd = open(path, O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (device.fd < 0)
		return -errno;

	/* A mistyped path must not overwrite a file or a disk. */
	if (fstat(device.fd, &file) || !S_ISCHR(file.st_mode) || isatty(device.fd)) {
		close(device.fd);
		return -ENOTTY;
	}
	if (poll(&device, 1, 0) > 0 && device.revents & POLLHUP) {
		close(device.fd);
		return -ENOTCONN;
	}
	return device.fd;
}

static int bind_reserved_port(int fd)
{
	struct sockaddr_vm address = { AF_VSOCK, .svm_cid = VMADDR_CID_ANY };

	for (address.svm_port = FIRST_SOURCE_PORT; address.svm_port >= LAST_SOURCE_PORT;
	     address.svm_port--) {
		if (!bind(fd, (struct sockaddr *)&address, sizeof(address)))
			return 0;
		if (errno != EADDRINUSE)
			break;
	}
	return -1;
}

int uplink_open_vsock(uint32_t port)
{
	struct sockaddr_vm host = { AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_HOST };
	int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0), err;

	if (fd < 0)
		return -errno;
	if (!bind_reserved_port(fd) && !connect(fd, (struct sockaddr *)&host, sizeof(host)) &&
	    !fcntl(fd, F_SETFL, O_NONBLOCK))
		return fd;
	err = errno == ECONNRESET || errno == ECONNREFUSED ? -ENOTCONN : -errno;
	close(fd);
	return err;
}

static int send_bytes(int fd, const uint8_t *bytes, size_t size)
{
	while (size) {
		struct pollfd channel = { fd, POLLOUT };
		ssize_t written = write(fd, bytes, size);

		if (written >= 0) {
			bytes += written;
			size -= written;
		} else if (errno != EAGAIN && errno != EINTR) {
			return -errno;
		} else if (!poll(&channel, 1, SEND_PATIENCE_MS)) {
			return -ETIMEDOUT;
		} else if (channel.revents & (POLLHUP | POLLERR)) {
			return -ENOTCONN;
		}
	}
	return 0;
}

int uplink_send(int fd, const struct message_list *list)
{
	uint8_t batch[BATCH_BYTES];
	size_t filled = 0;
	int err = 0;

	for (size_t i = 0; i < list->count && !err; i++) {
		filled += wire_encode(&list->messages[i], batch + filled);
		if (i + 1 == list->count || sizeof(batch) - filled < WIRE_MAX_MESSAGE) {
			err = send_bytes(fd, batch, filled);
			filled = 0;
		}
	}
	return err;
}

int uplink_wait(int fd, int timeout_ms)
{
	struct pollfd channel = { fd, POLLIN };
	char requests[256];
	ssize_t got;

	if (poll(&channel, 1, timeout_ms) <= 0)
		return 0;
	got = read(fd, requests, sizeof(requests));
	if (got < 0 && (errno == EAGAIN || errno == EINTR) && !(channel.revents & POLLHUP))
		return 0;
	if (got <= 0)
		return -ENOTCONN;
	return memchr(requests, WIRE_ASK_RESTATE, got) ? WIRE_ASK_RESTATE : 0;
}
