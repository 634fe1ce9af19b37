/* SPDX-License-Identifier: MIT */
/*
 * A whole part as one batch that holds a capture's chunks in place of records. It takes a fifth to
 * a twentieth of the memory, and goes into a snapshot without being compressed again.
 */
#ifndef SERVICE_PACKED_H
#define SERVICE_PACKED_H

#include "capture/writer.h"
#include "record/batch.h"

/* Begins the packed form of the part whose first batch is @first. NULL if memory ran out. */
struct batch *packed_new(const struct batch *first);

/* Adds a chunk, and may move the batch. If memory runs out, releases it and leaves NULL. */
void packed_add(struct batch **packed, const void *chunk, size_t size);

/* Makes a writer whose chunks go to packed_add(). Returns 0 or a negative errno. */
int packed_writer_new(struct batch **packed, struct capture_writer **ret);

/*
 * Packs @count batches of one part, from its first on, and adds the end record if they lack it.
 * NULL if memory ran out.
 */
struct batch *packed_from(struct batch *const *batches, size_t count);

/*
 * Writes its chunks, numbered from *@sequence on, and with @flags added to each header. Returns 0
 * or a negative errno.
 */
int packed_write(const struct batch *packed, int fd, uint32_t flags, uint64_t *sequence);

/* Gives its records to @sink. Returns 0, the sink's error or another negative errno. */
int packed_replay(const struct batch *packed, struct record_sink *sink);

#endif /* SERVICE_PACKED_H */
