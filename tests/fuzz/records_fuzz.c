// SPDX-License-Identifier: MIT
/* Any records at all, inside a sound capture: what the checksums cannot keep out. */
#include <sys/mman.h>
#include <unistd.h>

#include "capture/format.h"
#include "capture/writer.h"
#include "fuzz/fuzz.h"
#include "util/util.h"

static void write_records(struct record_sink *sink, const uint8_t *data, size_t size)
{
	struct ptwho_record record;

	for (size_t at = 0; at + sizeof(record) <= size; at += record_stored_bytes(record.size)) {
		memcpy(&record, data + at, sizeof(record));
		record.size =
			min_u64(record.size % CAPTURE_MAX_PAYLOAD, size - at - sizeof(record));
		require(!record_put(sink, &record, data + at + sizeof(record)));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct capture_writer *writer;
	int fd = memfd_create("capture", 0);
	size_t bytes;
	void *file;

	require(!capture_writer_new(fd, &writer));
	if (size)
		write_records(capture_writer_sink(writer), data + 1, size - 1);
	require(!capture_writer_flush(writer));
	bytes = capture_writer_bytes(writer);
	capture_writer_free(writer);

	if (bytes) {
		file = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
		fuzz_read(*data, file, bytes);
		munmap(file, bytes);
	}
	close(fd);
	return 0;
}
