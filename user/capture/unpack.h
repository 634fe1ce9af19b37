/* SPDX-License-Identifier: MIT */
/* The part of reading a chunk that needs no other chunk, and so can be done on any thread. */
#ifndef CAPTURE_UNPACK_H
#define CAPTURE_UNPACK_H

#include <zstd.h>

#include "capture/format.h"
#include "packet/prescan.h"

#define CHUNK_PRESCANS 256

/* Start from all zeros. Its buffers serve one chunk after another. */
struct unpacking {
	struct chunk_header header;
	uint64_t offset; /* of the header in the input */
	const uint8_t *stored;
	bool wants_prescans;

	int result; /* 1 if the chunk is sound, 0 if it is damaged, or -ENOMEM */
	uint8_t *plain;
	struct prescan prescans[CHUNK_PRESCANS]; /* of some of its trace records, in their order */
	size_t prescan_count;

	ZSTD_DCtx *zstd;
	uint8_t *copy, *columns;
	size_t plain_capacity, copy_capacity, columns_capacity;
	struct token *tokens;
};

/* Makes .stored a copy of its own, so that the original may go. Returns 0 or -ENOMEM. */
int unpacking_keep(struct unpacking *unpacking);

/* These take a struct unpacking, as a pipeline's job. */
void unpacking_run(void *job);
void unpacking_done(void *job);

#endif /* CAPTURE_UNPACK_H */
