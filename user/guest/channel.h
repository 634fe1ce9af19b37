/* SPDX-License-Identifier: MIT */
/* The host's end of the sockets that agents speak through. Nothing here blocks. */
#ifndef GUEST_CHANNEL_H
#define GUEST_CHANNEL_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/un.h>

#include <ptwho/record.h>

/* Room for a whole name. KubeVirt's are the longest: 63 bytes of namespace, '_', and 253. */
#define CHANNEL_VM_BYTES 512

enum channel_kind {
	CHANNEL_CONNECT, /* to a VMM's socket, as QEMU makes for a virtio-serial port */
	CHANNEL_LISTEN,	 /* for a VMM that connects, as Firecracker does for its guest's vsock */
	CHANNEL_VSOCK,	 /* listens on a port of vhost-vsock */
	CHANNEL_LIBVIRT, /* a pattern: the channels in the status files in the folder .path */
};

#define CHANNEL_LIBVIRT_FOLDER "/run/libvirt/qemu"

/* They are compared as bytes, so texts are padded with NUL. */
struct channel_spec {
	enum channel_kind kind;
	uint32_t port;
	char path[sizeof(((struct sockaddr_un *)0)->sun_path)];
	uint32_t is_pattern; /* it stands for the channels that fit it */
	/* For CHANNEL_CONNECT, the VM. If empty, it is the VM of the process behind the socket. */
	char vm[CHANNEL_VM_BYTES];
};

/* Who is at the other end, as the kernel reports it: a Unix socket's pid, or a vsock CID. */
struct channel_peer {
	int32_t pid;
	uint32_t cid;
};

struct channel_listener {
	int fd; /* or -1 */
	dev_t device;
	ino_t inode; /* of its file, if it has one */
};

/* "[VM=]connect:PATH", "listen:PATH", "vsock:PORT" or "libvirt[:FOLDER]" */
bool channel_parse(const char *text, struct channel_spec *ret);

/* Which links a path may pass through. A VMM must not lead us out of its jail by one. */
enum channel_links {
	CHANNEL_ANY_LINKS,  /* the operator has typed this very path */
	CHANNEL_SAFE_LINKS, /* only to a folder, and only from one that no other user can write */
};

/* Each returns a descriptor or a negative errno. */
int channel_connect(const struct channel_spec *spec, enum channel_links links,
		    struct channel_peer *ret);
/* -EAGAIN if no connection is pending, and -EACCES if a vsock peer's port is not a reserved one. */
int channel_accept(const struct channel_spec *spec, int listener, struct channel_peer *ret);

/* Returns 0 or a negative errno. */
int channel_listen(const struct channel_spec *spec, enum channel_links links,
		   struct channel_listener *ret);
/* False once its path leads elsewhere, or nowhere. */
bool channel_is_listening(const struct channel_spec *spec, const struct channel_listener *listener);
/* Accepts one that is closed. */
void channel_stop_listening(const struct channel_spec *spec, struct channel_listener *listener);

#endif /* GUEST_CHANNEL_H */
