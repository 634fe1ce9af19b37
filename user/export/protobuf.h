/* SPDX-License-Identifier: MIT */
/* The two wire types of protobuf that our traces need, for messages of a known greatest size. */
#ifndef EXPORT_PROTOBUF_H
#define EXPORT_PROTOBUF_H

#include <stdint.h>
#include <string.h>

#define MESSAGE_BYTES 1024

/* Set .size to 0, and leave the bytes as they are. */
struct message {
	size_t size;
	uint8_t bytes[MESSAGE_BYTES];
};

static inline void message_varint(struct message *message, uint64_t value)
{
	for (; value > 127; value >>= 7)
		message->bytes[message->size++] = value | 128;
	message->bytes[message->size++] = value;
}

static inline void message_number(struct message *message, unsigned int field, uint64_t value)
{
	message_varint(message, field << 3);
	message_varint(message, value);
}

static inline void message_bytes(struct message *message, unsigned int field, const void *bytes,
				 size_t size)
{
	message_varint(message, field << 3 | 2);
	message_varint(message, size);
	memcpy(message->bytes + message->size, bytes, size);
	message->size += size;
}

/* Empties @inner, for its next use. */
static inline void message_nest(struct message *message, unsigned int field, struct message *inner)
{
	message_bytes(message, field, inner->bytes, inner->size);
	inner->size = 0;
}

/* Declares an empty one, without the cost of clearing it. */
#define MESSAGE(name)        \
	struct message name; \
	(name).size = 0

#endif /* EXPORT_PROTOBUF_H */
