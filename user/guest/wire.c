// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <zlib.h>

#include "guest/wire.h"
#include "util/array.h"
#include "util/util.h"

#define GREETING_BYTES (sizeof(WIRE_GREETING) - 1)

_Static_assert(GREETING_BYTES == sizeof(struct wire_header), "one read tells the two apart");
_Static_assert(sizeof(struct wire_thread) >= sizeof(struct ptwho_guest_space), "it is the largest");
_Static_assert(sizeof(struct ptwho_guest_image_copy) <= sizeof(struct ptwho_guest_space),
	       "it is sent at that size");

static bool has_data(uint16_t type)
{
	return type == WIRE_IMAGE || type == WIRE_CGROUP;
}

int message_list_add(struct message_list *list, const struct guest_message *message)
{
	if (array_reserve(&list->messages, &list->capacity, list->count + 1))
		return -ENOMEM;
	list->messages[list->count] = *message;
	if (has_data(message->type)) {
		void *copy = malloc(message->data.size + 1);

		if (!copy)
			return -ENOMEM;
		list->messages[list->count].data.bytes =
			memcpy(copy, message->data.bytes, message->data.size);
	}
	list->count++;
	return 0;
}

static int compare_messages(const void *left, const void *right)
{
	const struct guest_message *a = left, *b = right;

	if (a->tsc != b->tsc)
		return a->tsc < b->tsc ? -1 : 1;
	return b->type - a->type;
}

void message_list_sort(struct message_list *list)
{
	if (list->count)
		qsort(list->messages, list->count, sizeof(*list->messages), compare_messages);
}

void message_list_empty(struct message_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		if (has_data(list->messages[i].type))
			free((void *)list->messages[i].data.bytes);
	}
	list->count = 0;
}

void message_list_done(struct message_list *list)
{
	message_list_empty(list);
	free(list->messages);
	*list = (struct message_list){};
}

static uint32_t checksum(const uint8_t *message, size_t size)
{
	return crc32(0, message + sizeof(uint32_t), size - sizeof(uint32_t));
}

static size_t payload_size(const struct guest_message *message)
{
	switch (message->type) {
	case WIRE_HELLO:
		return 0;
	case WIRE_CLOCK:
		return sizeof(message->monotonic);
	case WIRE_THREAD:
		return sizeof(message->thread);
	case WIRE_SWITCH:
		return sizeof(message->change);
	default:
		return has_data(message->type) ? message->data.size : sizeof(message->space);
	}
}

size_t wire_size(const struct guest_message *message)
{
	return sizeof(struct wire_header) + payload_size(message);
}

size_t wire_encode(const struct guest_message *message, uint8_t *to)
{
	struct wire_header header = {
		.type = message->type,
		.size = payload_size(message),
		.tsc = message->tsc,
	};
	const void *payload = &message->space;

	if (message->type == WIRE_HELLO) {
		memcpy(to, WIRE_GREETING, GREETING_BYTES);
		return GREETING_BYTES;
	}
	if (has_data(message->type))
		payload = message->data.bytes;
	memcpy(to, &header, sizeof(header));
	memcpy(to + sizeof(header), payload, header.size);
	header.crc = checksum(to, sizeof(header) + header.size);
	memcpy(to, &header.crc, sizeof(header.crc));
	return sizeof(header) + header.size;
}

bool wire_is_greeting(const uint8_t *bytes, size_t size)
{
	return size >= GREETING_BYTES && !memcmp(bytes, WIRE_GREETING, GREETING_BYTES);
}

size_t wire_seek_greeting(const uint8_t *bytes, size_t size)
{
	const uint8_t *found = memmem(bytes, size, WIRE_GREETING, GREETING_BYTES);

	return found ? (size_t)(found - bytes) : size - min_u64(size, GREETING_BYTES - 1);
}

int wire_decode(const uint8_t *bytes, size_t size, struct guest_message *ret)
{
	struct wire_header header;
	size_t whole;

	memset(ret, 0, sizeof(*ret));
	if (size < sizeof(header))
		return 0;
	if (wire_is_greeting(bytes, size))
		return GREETING_BYTES;

	memcpy(&header, bytes, sizeof(header));
	whole = sizeof(header) + header.size;
	if (header.type == WIRE_HELLO || header.size > WIRE_MAX_PAYLOAD)
		return -EBADMSG;
	if (size < whole)
		return 0;
	if (header.crc != checksum(bytes, whole))
		return -EBADMSG;

	ret->tsc = header.tsc;
	ret->type = header.type;
	memcpy(&ret->thread, bytes + sizeof(header), min_u64(header.size, sizeof(ret->thread)));
	if (has_data(header.type)) {
		ret->data.bytes = bytes + sizeof(header);
		ret->data.size = header.size;
	}
	return (int)whole;
}
