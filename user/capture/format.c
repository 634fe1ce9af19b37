// SPDX-License-Identifier: MIT
#include <string.h>

#include "capture/format.h"

struct capture_header capture_file_header(void)
{
	struct capture_header header = { .version = CAPTURE_VERSION };

	memcpy(header.magic, CAPTURE_MAGIC, sizeof(header.magic));
	header.crc = header_crc(&header);
	return header;
}

bool capture_header_parse(const uint8_t *bytes, size_t size, struct capture_header *ret)
{
	if (size < sizeof(*ret))
		return false;
	memcpy(ret, bytes, sizeof(*ret));
	return !memcmp(ret->magic, CAPTURE_MAGIC, sizeof(ret->magic)) &&
	       ret->crc == header_crc(ret);
}

bool chunk_parse(const uint8_t *bytes, size_t size, struct chunk_header *ret)
{
	if (size < sizeof(*ret) || memcmp(bytes, CHUNK_MAGIC, sizeof(ret->magic)) != 0)
		return false;
	memcpy(ret, bytes, sizeof(*ret));
	return ret->crc == header_crc(ret) && ret->stored_bytes <= CHUNK_MAX_BYTES &&
	       ret->plain_bytes <= CHUNK_MAX_BYTES;
}

size_t chunk_find(const uint8_t *bytes, size_t size, size_t from)
{
	struct chunk_header chunk;

	for (; from < size; from++) {
		const uint8_t *at =
			memmem(bytes + from, size - from, CHUNK_MAGIC, sizeof(chunk.magic));

		if (!at)
			break;
		from = at - bytes;
		if (chunk_parse(at, size - from, &chunk))
			return from;
	}
	return size;
}
