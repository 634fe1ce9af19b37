/* SPDX-License-Identifier: MIT */
/* Encodes protobuf's varint and length-delimited fields. The caller ensures that a message fits. */
#ifndef EXPORT_PROTOBUF_H
#define EXPORT_PROTOBUF_H

#include <stdint.h>
#include <string.h>

#define MESSAGE_BYTES 8192

/* Only .size needs initialising: see MESSAGE(). */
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

/* Begins a field whose @size bytes the caller adds. */
static inline void message_head(struct message *message, unsigned int field, size_t size)
{
	message_varint(message, field << 3 | 2);
	message_varint(message, size);
}

static inline void message_bytes(struct message *message, unsigned int field, const void *bytes,
				 size_t size)
{
	message_head(message, field, size);
	memcpy(message->bytes + message->size, bytes, size);
	message->size += size;
}

/* Appends @inner as a nested message, and empties it for its next use. */
static inline void message_nest(struct message *message, unsigned int field, struct message *inner)
{
	message_bytes(message, field, inner->bytes, inner->size);
	inner->size = 0;
}

/* Declares an empty message, without the cost of clearing its bytes. */
#define MESSAGE(name)        \
	struct message name; \
	(name).size = 0

#endif /* EXPORT_PROTOBUF_H */
