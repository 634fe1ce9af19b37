// SPDX-License-Identifier: MIT
#include "util/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/io.h"
#include "util/util.h"

/* A list begins with this much memory of its own. It is a whole number of pages. */
#define FIRST_BYTES (16u << 10)

/* How much may be touched before the pages are let go, besides FIRST_BYTES for each list. */
#define TOUCHED_BYTES (1u << 20)

static bool is_in_file(const struct spilled_list *list)
{
	return list->bytes > FIRST_BYTES;
}

void spill_touch(struct spill *spill, uint64_t bytes)
{
	spill->touched += bytes;
	if (spill->touched < TOUCHED_BYTES + spill->lists.count * FIRST_BYTES)
		return;
	spill->touched = 0;
	for (size_t i = 0; i < spill->lists.count; i++) {
		if (is_in_file(&spill->lists.at[i]))
			(void)madvise(spill->lists.at[i].at, spill->lists.at[i].bytes,
				      MADV_DONTNEED);
	}
}

static void release(const struct spilled_list *list)
{
	if (is_in_file(list))
		munmap(list->at, list->bytes);
	else
		free(list->at);
}

/* The room is allocated first, since a write to a mapping can tell of a full disk only by SIGBUS.
 */
static int add_room(struct spill *spill, size_t bytes)
{
	if (!spill->file_bytes) {
		spill->fd = open_scratch_file();
		if (spill->fd < 0)
			return spill->fd;
	}
	spill->file_bytes += bytes;
	return -posix_fallocate(spill->fd, (off_t)(spill->file_bytes - bytes), (off_t)bytes);
}

static int double_list(struct spill *spill, struct spilled_list *list)
{
	struct spilled_list grown = { NULL, 2 * list->bytes, spill->file_bytes };
	int err = add_room(spill, grown.bytes);

	if (err)
		return err;
	grown.at = mmap(NULL, grown.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, spill->fd,
			(off_t)grown.position);
	if (grown.at == MAP_FAILED)
		return -errno;
	for (size_t done = 0; done < list->bytes; done += TOUCHED_BYTES) {
		size_t size = min_u64(list->bytes - done, TOUCHED_BYTES);

		memcpy((char *)grown.at + done, (char *)list->at + done, size);
		(void)madvise(grown.at, grown.bytes, MADV_DONTNEED);
		spill_touch(spill, size);
	}
	release(list);
	if (is_in_file(list))
		(void)fallocate(spill->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				(off_t)list->position, (off_t)list->bytes);
	*list = grown;
	return 0;
}

int spill_grow(struct spill *spill, void *array_pointer, size_t *capacity, size_t item_size)
{
	struct spilled_list *list;
	size_t index = 0;
	void *array;
	int err;

	memcpy(&array, array_pointer, sizeof(array));
	while (index < spill->lists.count && spill->lists.at[index].at != array)
		index++;
	if (array_reserve(&spill->lists.at, &spill->lists.capacity, index + 1))
		return -ENOMEM;
	list = &spill->lists.at[index];
	if (array) {
		err = double_list(spill, list);
	} else {
		*list = (struct spilled_list){ malloc(FIRST_BYTES), FIRST_BYTES };
		err = list->at ? 0 : -ENOMEM;
		spill->lists.count += !err;
	}
	if (err)
		return err;
	memcpy(array_pointer, &list->at, sizeof(list->at));
	*capacity = list->bytes / item_size;
	return 0;
}

void spill_done(struct spill *spill)
{
	for (size_t i = 0; i < spill->lists.count; i++)
		release(&spill->lists.at[i]);
	free(spill->lists.at);
	if (spill->file_bytes)
		close(spill->fd);
}
