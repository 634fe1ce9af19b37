/* SPDX-License-Identifier: MIT */
/* Writes records as a capture. */
#ifndef CAPTURE_WRITER_H
#define CAPTURE_WRITER_H

#include <stdint.h>

#include "record/sink.h"

/* The largest payload of one record. Trace records may be of any size: the writer splits them. */
#define CAPTURE_MAX_PAYLOAD (1u << 20)

/*
 * A reader can begin only at a host record. Each time that the file has grown by this much, a live
 * source should send a new one, with a full dump of threads and vCPUs.
 */
#define CAPTURE_PART_BYTES (32u << 20)

struct capture_writer;

/* Writes nothing until the first chunk is due. @fd may be a pipe, and stays the caller's. */
int capture_writer_new(int fd, struct capture_writer **ret);

struct capture_workers {
	unsigned int threads; /* that compress, the caller's included */
	/*
	 * With several threads, one call may write several chunks. If set, this is called between
	 * them, to make room on the disk. An error that it returns counts as a failed write.
	 */
	int (*between_chunks)(void *context);
	/* If set, it is lent each chunk that was written, with its header. */
	void (*copy)(void *context, const void *chunk, size_t size);
	void *context;
};

/* In place of a descriptor, for a caller that wants only the copies. */
#define CAPTURE_NO_FILE (-1)

/* As above. Only the caller's thread writes, and the file's bytes do not depend on the workers. */
int capture_writer_new_threaded(int fd, const struct capture_workers *workers,
				struct capture_writer **ret);

/* Takes records. After a failed write it only returns that error. */
struct record_sink *capture_writer_sink(struct capture_writer *writer);

/* Writes what is buffered as a chunk, so that it outlives the process. Call it last, too. */
int capture_writer_flush(struct capture_writer *writer);

/* The bytes written. A call that adds to them, and succeeds, has written all earlier records. */
uint64_t capture_writer_bytes(const struct capture_writer *writer);

/* Does not flush. */
void capture_writer_free(struct capture_writer *writer);

#endif /* CAPTURE_WRITER_H */
