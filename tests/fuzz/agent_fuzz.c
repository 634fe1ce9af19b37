// SPDX-License-Identifier: MIT
/* An agent's stream on a live channel. Checksums are put right as far as the sizes lead. */
#include <sys/socket.h>
#include <unistd.h>
#include <zlib.h>

#include "fuzz/guest.h"
#include "guest/link.h"

static void mend_checksums(uint8_t *bytes, size_t size)
{
	struct wire_header header;

	for (size_t at = sizeof(header); at + sizeof(header) <= size;
	     at += sizeof(header) + header.size) {
		memcpy(&header, bytes + at, sizeof(header));
		if (at + sizeof(header) + header.size > size)
			break;
		header.crc = crc32(0, bytes + at + 4, sizeof(header) - 4 + header.size);
		memcpy(bytes + at, &header, sizeof(header));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct record_sink sink = { check_record };
	size_t piece = 1 + size / (1 + size % 7);
	uint8_t *bytes = fuzz_copy(data, size);
	struct link link = {};
	struct guest_vm vm;
	int ends[2];

	mend_checksums(bytes, size);
	fuzz_vm_init(&vm);
	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) &&
		!link_open(&link, ends[0]));
	for (size_t at = 0; at < size && link.open; at += piece) {
		require(write(ends[1], bytes + at, min_u64(piece, size - at)) > 0);
		require(link_read(&link, &vm, &fuzz_now, &sink) >= 0);
	}
	require(!guest_vm_restate(&vm, &sink));

	link_close(&link);
	close(ends[1]);
	guest_vm_done(&vm);
	free(bytes);
	return 0;
}
