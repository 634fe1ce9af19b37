// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/link.h"

#define BUFFER_BYTES (32u << 10)

/* The most reads in one call, so that no guest keeps the recorder from draining its rings. */
#define MAX_READS 8

_Static_assert(BUFFER_BYTES > WIRE_MAX_MESSAGE, "a message must fit");

int link_open(struct link *link, int fd)
{
	link->buffer = malloc(BUFFER_BYTES);
	if (!link->buffer) {
		close(fd);
		return -ENOMEM;
	}
	link->open = true;
	link->fd = fd;
	return 0;
}

void link_close(struct link *link)
{
	if (link->open)
		close(link->fd);
	free(link->buffer);
	*link = (struct link){ .debt = link->debt, .debt_time = link->debt_time };
}

int link_end(struct link *link, struct guest_vm *vm, struct record_sink *sink)
{
	bool had_greeted = link->greeted;

	link_close(link);
	return had_greeted ? guest_vm_forget(vm, sink) : 0;
}

void link_ask(const struct link *link, char request)
{
	if (link->open)
		(void)send(link->fd, &request, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* A leaky-bucket rate limit. Returns whether @bytes are allowed, and only then counts them. */
static bool charge(struct link *link, size_t bytes, uint64_t now)
{
	uint64_t earned =
		(__uint128_t)(now - link->debt_time) * LINK_BYTES_PER_SECOND / NSEC_PER_SEC;

	link->debt -= min_u64(link->debt, earned);
	link->debt_time = now;
	if (link->debt + bytes > LINK_BURST_BYTES)
		return false;
	link->debt += bytes;
	return true;
}

/*
 * An agent may send between our reading of the clock and of the socket. To clamp such messages to
 * @now would misdate them, so they wait for the next call. If they are still ahead then, it is the
 * guest's clock that is wrong.
 */
static int take_messages(struct link *link, struct guest_vm *vm, const struct host_moment *now,
			 struct record_sink *sink)
{
	/* A serial port may still hold the end of what was meant for an earlier reader. */
	size_t used = link->greeted ? 0 : wire_seek_greeting(link->buffer, link->filled);
	struct guest_message message;
	bool have_waited = link->is_ahead;
	int size;

	link->is_ahead = false;
	while ((size = wire_decode(link->buffer + used, link->filled - used, &message)) > 0) {
		int err;

		link->is_ahead = !have_waited && guest_vm_is_ahead(vm, &message, now);
		if (link->is_ahead)
			break;
		err = guest_vm_hear(vm, &message, now, sink);
		if (err)
			return err;
		if (!link->greeted) {
			link->greeted = now->ns;
			/* The analysis waits only so long for names, so clamp older times. */
			vm->time = max_u64(vm->time, now->ns - min_u64(now->ns, LINK_PATIENCE_NS));
		}
		used += size;
	}
	link->filled -= used;
	memmove(link->buffer, link->buffer + used, link->filled);
	return size < 0 ? GUEST_GARBAGE : GUEST_FINE;
}

static int read_messages(struct link *link, struct guest_vm *vm, const struct host_moment *now,
			 struct record_sink *sink)
{
	int result = link->is_ahead ? take_messages(link, vm, now, sink) : GUEST_FINE;

	if (result)
		return result;
	for (int reads = 0; reads < MAX_READS && !link->is_ahead; reads++) {
		ssize_t got =
			read(link->fd, link->buffer + link->filled, BUFFER_BYTES - link->filled);

		if (got < 0 && (errno == EAGAIN || errno == EINTR))
			break;
		if (got <= 0)
			return GUEST_GONE;
		if (!charge(link, got, now->ns))
			return GUEST_FLOOD;
		link->filled += got;
		result = take_messages(link, vm, now, sink);
		if (result)
			return result;
	}
	if (link->greeted && now->ns > max_u64(link->greeted, vm->time) + LINK_PATIENCE_NS)
		return GUEST_SILENT;
	return GUEST_FINE;
}

int link_read(struct link *link, struct guest_vm *vm, const struct host_moment *now,
	      struct record_sink *sink)
{
	int result = link->open ? read_messages(link, vm, now, sink) : GUEST_FINE;

	if (result == GUEST_FINE)
		return result;
	/* Close after a sink's error too: the agent's next greeting sends the whole table again. */
	return link_end(link, vm, sink) ?: result;
}
