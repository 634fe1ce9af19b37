// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "capture/pack.h"
#include "util/array.h"

/* A shorter column shares a zstd block with the next, since a Huffman table would not pay. */
#define MIN_BLOCK_BYTES 64

static int create_compressor(struct packing *packing)
{
	packing->zstd = ZSTD_createCCtx();
	if (!packing->zstd)
		return -ENOMEM;
	ZSTD_CCtx_setParameter(packing->zstd, ZSTD_c_compressionLevel, 1);
	ZSTD_CCtx_setParameter(packing->zstd, ZSTD_c_checksumFlag, 1);
	/* Shorter matches in a column are mostly chance, and cost more than their literals. */
	ZSTD_CCtx_setParameter(packing->zstd, ZSTD_c_minMatch, 7);
	return 0;
}

static bool compress_part(ZSTD_CCtx *zstd, ZSTD_outBuffer *out, const void *bytes, size_t size,
			  ZSTD_EndDirective then)
{
	ZSTD_inBuffer in = { bytes, size };
	size_t left = ZSTD_compressStream2(zstd, out, &in, then);

	return !ZSTD_isError(left) && in.pos == size && (then == ZSTD_e_continue || !left);
}

/* Each column ends a zstd block, because a block has one Huffman table for all its literals. */
static bool compress_columns(struct packing *packing, ZSTD_outBuffer *out, size_t size)
{
	const struct columns *columns = &packing->columns;

	ZSTD_CCtx_setPledgedSrcSize(packing->zstd, size);
	if (!compress_part(packing->zstd, out, columns->sizes, sizeof(columns->sizes),
			   ZSTD_e_continue))
		return false;
	for (int i = 0; i < COLUMNS; i++) {
		if (!compress_part(packing->zstd, out, columns->starts[i], columns->sizes[i],
				   columns->sizes[i] < MIN_BLOCK_BYTES ? ZSTD_e_continue :
									 ZSTD_e_flush))
			return false;
	}
	return compress_part(packing->zstd, out, NULL, 0, ZSTD_e_end);
}

static int pack(struct packing *packing)
{
	struct chunk_header *header = &packing->header;
	size_t size = sizeof(packing->columns.sizes), plain_bytes = header->plain_bytes;
	/* The frame has up to a block more for each column than zstd's bound allows for. */
	ZSTD_outBuffer out = { .size = ZSTD_compressBound(plain_bytes) + (size_t)COLUMNS * 8 };
	bool done;

	if ((!packing->zstd && create_compressor(packing)) ||
	    array_reserve(&packing->stored, &packing->stored_capacity,
			  sizeof(*header) + out.size) ||
	    columns_split(&packing->columns, packing->plain, plain_bytes))
		return -ENOMEM;
	out.dst = packing->stored + sizeof(*header);
	for (int i = 0; i < COLUMNS; i++)
		size += packing->columns.sizes[i];

	/* Where columns save little, as in a branch trace, joining them would only cost a copy. */
	ZSTD_CCtx_reset(packing->zstd, ZSTD_reset_session_only);
	if (size < plain_bytes - plain_bytes / 8) {
		header->kind = CHUNK_COLUMNS;
		done = compress_columns(packing, &out, size);
	} else {
		header->kind = CHUNK_RECORDS;
		out.pos = ZSTD_compress2(packing->zstd, out.dst, out.size, packing->plain,
					 plain_bytes);
		done = !ZSTD_isError(out.pos);
	}
	if (!done)
		return -ENOMEM;

	memcpy(header->magic, CHUNK_MAGIC, sizeof(header->magic));
	header->stored_bytes = out.pos;
	header->crc = header_crc(header);
	memcpy(packing->stored, header, sizeof(*header));
	return 0;
}

void packing_run(void *job)
{
	struct packing *packing = job;

	packing->result = pack(packing);
}

void packing_done(void *job)
{
	struct packing *packing = job;

	ZSTD_freeCCtx(packing->zstd);
	free(packing->plain);
	free(packing->stored);
	free(packing->columns.buffer);
}
