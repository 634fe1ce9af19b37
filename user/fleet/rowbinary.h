/* SPDX-License-Identifier: MIT */
/*
 * ClickHouse's RowBinary: values one after another, with nothing between them. Integers are
 * little-endian, as ours are. A string or an array begins with its length, in LEB128.
 */
#ifndef FLEET_ROWBINARY_H
#define FLEET_ROWBINARY_H

#include <stddef.h>
#include <stdint.h>

/* Start from all zeros. If memory runs out, .error is set and later values are dropped. */
struct row_writer {
	uint8_t *bytes;
	size_t size, capacity;
	int error;
};

void put_bytes(struct row_writer *to, const void *bytes, size_t size);
void put_length(struct row_writer *to, size_t length);
void put_text(struct row_writer *to, const char *text);
/* Leaves it empty. */
void row_writer_done(struct row_writer *writer);

/* Takes its width from the type of @value. */
#define put_number(to, value) put_bytes(to, &(__typeof__(value)){ value }, sizeof(value))

static inline void put_int64(struct row_writer *to, int64_t value)
{
	put_bytes(to, &value, sizeof(value));
}

/*
 * Reads bytes that nobody vouches for. After the first failure, every value is zero or empty, so
 * .error need only be checked at the end of a row.
 */
struct row_reader {
	const uint8_t *at, *end;
	int error; /* -ENODATA if the bytes ran out, or -EPROTO if a text cannot be one of ours */
};

void take_bytes(struct row_reader *from, void *ret, size_t size);
/* Makes it valid UTF-8. */
void take_text(struct row_reader *from, char *ret, size_t size);

#define take_number(from, ret) take_bytes(from, ret, sizeof(*(ret)))

#endif /* FLEET_ROWBINARY_H */
