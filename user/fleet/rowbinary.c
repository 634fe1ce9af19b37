// SPDX-License-Identifier: MIT
#include "fleet/rowbinary.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"
#include "util/text.h"

/* Enough for any text of a subject. */
#define MAX_LENGTH_BITS 14

void put_bytes(struct row_writer *to, const void *bytes, size_t size)
{
	if (!to->error)
		to->error = array_reserve(&to->bytes, &to->capacity, to->size + size);
	if (to->error || !size)
		return;
	memcpy(to->bytes + to->size, bytes, size);
	to->size += size;
}

void put_length(struct row_writer *to, size_t length)
{
	for (; length > 0x7f; length >>= 7)
		put_number(to, (uint8_t)(length | 0x80));
	put_number(to, (uint8_t)length);
}

void put_text(struct row_writer *to, const char *text)
{
	size_t length = strlen(text);

	put_length(to, length);
	put_bytes(to, text, length);
}

void row_writer_done(struct row_writer *writer)
{
	free(writer->bytes);
	*writer = (struct row_writer){};
}

static const void *take(struct row_reader *from, size_t size)
{
	if (!from->error && size > (size_t)(from->end - from->at))
		from->error = -ENODATA;
	if (from->error)
		return NULL;
	from->at += size;
	return from->at - size;
}

void take_bytes(struct row_reader *from, void *ret, size_t size)
{
	const void *bytes = take(from, size);

	if (bytes)
		memcpy(ret, bytes, size);
	else
		memset(ret, 0, size);
}

static size_t take_length(struct row_reader *from)
{
	size_t length = 0;

	for (int shift = 0; shift < MAX_LENGTH_BITS; shift += 7) {
		uint8_t byte;

		take_number(from, &byte);
		length |= (size_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return length;
	}
	return SIZE_MAX;
}

void take_text(struct row_reader *from, char *ret, size_t size)
{
	size_t length = take_length(from);
	const char *text;

	if (!from->error && length >= size)
		from->error = -EPROTO;
	text = take(from, length);
	*ret = '\0';
	if (text)
		text_clean(ret, size, text, length, false);
}
