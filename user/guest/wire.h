/* SPDX-License-Identifier: MIT */
/*
 * What an agent sends, on a channel or to a file: a greeting, then messages in time order. Another
 * greeting voids everything before it. Readers skip the types that they do not know, and later
 * versions may lengthen a payload.
 */
#ifndef GUEST_WIRE_H
#define GUEST_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <ptwho/record.h>

#define WIRE_GREETING	 "\0\0ptwho agent 1\n"
#define WIRE_MAX_PAYLOAD 8192
#define WIRE_PORT_NAME	 "org.ptwho.agent" /* of virtio-serial */

/* The bytes that the host may send back. An agent ignores others. */
#define WIRE_ASK_RESTATE 'R' /* greet again, and send the whole table */
#define WIRE_ASK_FLUSH	 'F' /* send what is waiting, and a clock */

enum wire_type {
	WIRE_HELLO,	 /* the greeting, once decoded; never in a header */
	WIRE_CLOCK,	 /* the guest's CLOCK_MONOTONIC in ns. All that is older has been sent */
	WIRE_SPACE,	 /* struct ptwho_guest_space, whose .vm_id is ignored */
	WIRE_SPACE_END,	 /* likewise */
	WIRE_IMAGE,	 /* struct ptwho_guest_image and its path; likewise */
	WIRE_IMAGE_COPY, /* struct ptwho_guest_image_copy; likewise */
	WIRE_THREAD,	 /* struct wire_thread */
	WIRE_SWITCH,	 /* struct wire_switch */
	WIRE_CGROUP,	 /* a __u32 number, as in struct ptwho_guest_cgroup, and then the path */
};

#define WIRE_THREAD_SLOTS 4096
#define WIRE_NO_THREAD	  0xffffffffu

/* In later switches, .slot stands for this thread. */
struct wire_thread {
	__u32 slot;
	__u32 cgroup; /* its number, or 0 */
	struct ptwho_thread thread;
};

struct wire_switch {
	__u32 apic_id;
	__u32 slot; /* with one that is empty, what runs is not known */
};

struct wire_header {
	__u32 crc; /* zlib's, of the rest of the header and the payload */
	__u16 type;
	__u16 size; /* of the payload */
	__u64 tsc;  /* the guest's */
};

#define WIRE_MAX_MESSAGE (sizeof(struct wire_header) + WIRE_MAX_PAYLOAD)

struct guest_message {
	uint64_t tsc;
	uint16_t type;
	union {
		struct ptwho_guest_space space;
		uint64_t monotonic;
		struct ptwho_guest_image_copy copy;
		struct wire_thread thread;
		struct wire_switch change;
		/* WIRE_IMAGE and WIRE_CGROUP */
		struct {
			const void *bytes; /* not owned, except in a struct message_list */
			size_t size;
		} data;
	};
};

/* Zero-initialised, it is an empty list. */
struct message_list {
	struct guest_message *messages;
	size_t count, capacity;
};

/* Returns 0 or -ENOMEM. */
int message_list_add(struct message_list *list, const struct guest_message *message);
/* Sorts by time. At equal times a WIRE_SPACE_END comes before a WIRE_SPACE. */
void message_list_sort(struct message_list *list);
void message_list_empty(struct message_list *list);
void message_list_done(struct message_list *list);

/* With its header. */
size_t wire_size(const struct guest_message *message);

/* Writes at most WIRE_MAX_MESSAGE bytes, and returns how many. */
size_t wire_encode(const struct guest_message *message, uint8_t *to);

/* Returns the size of the first message, 0 if it is not yet whole, or -EBADMSG. */
int wire_decode(const uint8_t *bytes, size_t size, struct guest_message *ret);

bool wire_is_greeting(const uint8_t *bytes, size_t size);
/* How many bytes can be dropped without losing any part of a greeting. */
size_t wire_seek_greeting(const uint8_t *bytes, size_t size);

#endif /* GUEST_WIRE_H */
