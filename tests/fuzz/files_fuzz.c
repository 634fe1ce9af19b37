// SPDX-License-Identifier: MIT
/* A file of any format. Its headers' checksums are put right, which no mutation would find. */
#include <string.h>

#include "capture/format.h"
#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t *file = fuzz_copy(data, size), *end = file + size;
	struct chunk_header chunk;

	for (uint8_t *at = file;
	     (at = memmem(at, end - at, CHUNK_MAGIC, 4)) && at + sizeof(chunk) <= end; at++) {
		memcpy(&chunk, at, sizeof(chunk));
		chunk.crc = header_crc(&chunk);
		memcpy(at, &chunk, sizeof(chunk));
	}
	if (size)
		fuzz_read(*file, file + 1, size - 1);
	free(file);
	return 0;
}
