/* SPDX-License-Identifier: MIT */
/* The part of writing a chunk that needs no other chunk, and so can be done on any thread. */
#ifndef CAPTURE_PACK_H
#define CAPTURE_PACK_H

#include <zstd.h>

#include "capture/columns.h"
#include "capture/format.h"

/* Start from all zeros. Its buffers serve one chunk after another. */
struct packing {
	struct chunk_header header; /* packing fills in the magic, kind, stored size and CRC */
	uint8_t *plain;		    /* the records; packing_done() frees it */

	int result;	 /* 0 or -ENOMEM */
	uint8_t *stored; /* the header and the body, as they go into the file */

	ZSTD_CCtx *zstd;
	struct columns columns;
	size_t stored_capacity;
};

/* These take a struct packing, as a pipeline's job. */
void packing_run(void *job);
void packing_done(void *job);

#endif /* CAPTURE_PACK_H */
