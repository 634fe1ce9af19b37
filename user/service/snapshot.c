// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "capture/format.h"
#include "service/packed.h"
#include "service/snapshot.h"
#include "util/io.h"

/* Puts @batch, unless it is NULL, in the place of @count batches. */
static void replace(struct snapshot *snapshot, size_t first, size_t count, struct batch *batch)
{
	struct batch **batches = snapshot->batches;
	size_t end = first + count;

	for (size_t i = first; i < end; i++)
		batch_release(batches[i]);
	if (batch)
		batches[first++] = batch;
	memmove(batches + first, batches + end, (snapshot->count - end) * sizeof(struct batch *));
	snapshot->count -= end - first;
}

int snapshot_pack(struct snapshot *snapshot)
{
	for (size_t first = 0; first < snapshot->count; first++) {
		struct batch **batches = snapshot->batches + first, *packed;
		size_t count = 1;

		if (batches[0]->packed)
			continue;
		while (first + count < snapshot->count && !batches[count]->begins_part)
			count++;
		packed = packed_from(batches, count);
		if (!packed)
			return -ENOMEM;
		replace(snapshot, first, count, packed);
	}
	return 0;
}

uint64_t snapshot_bytes(const struct snapshot *snapshot)
{
	uint64_t bytes =
		sizeof(struct capture_header) + (snapshot->code ? snapshot->code->size : 0);

	for (size_t i = 0; i < snapshot->count; i++)
		bytes += snapshot->batches[i]->size;
	return bytes;
}

int snapshot_shorten(struct snapshot *snapshot, uint64_t bytes, uint64_t time)
{
	size_t dropped = 0;

	for (uint64_t size = snapshot_bytes(snapshot); size > bytes; dropped++) {
		if (dropped + 1 == snapshot->count || snapshot->batches[dropped + 1]->began > time)
			return -E2BIG;
		size -= snapshot->batches[dropped]->size;
	}
	replace(snapshot, 0, dropped, NULL);
	return 0;
}

int snapshot_write(const struct snapshot *snapshot, int fd, struct snapshot_file *ret)
{
	struct capture_header header = capture_file_header();
	uint32_t flags = snapshot->triggered ? CHUNK_TRIGGERED : 0;
	int err = write_all(fd, &header, sizeof(header));
	uint64_t sequence = 0;

	for (size_t i = 0; i < snapshot->count && !err; i++)
		err = packed_write(snapshot->batches[i], fd, flags, &sequence);
	if (snapshot->code && !err)
		err = packed_write(snapshot->code, fd, flags, &sequence);
	ret->start = snapshot->batches[0]->began;
	ret->end = snapshot->batches[snapshot->count - 1]->time;
	ret->bytes = snapshot_bytes(snapshot);
	return err;
}

void snapshot_drop_code(struct snapshot *snapshot)
{
	batch_release(snapshot->code);
	snapshot->code = NULL;
}

void snapshot_done(struct snapshot *snapshot)
{
	snapshot_drop_code(snapshot);
	for (size_t i = 0; i < snapshot->count; i++)
		batch_release(snapshot->batches[i]);
	free(snapshot->batches);
	*snapshot = (struct snapshot){};
}
