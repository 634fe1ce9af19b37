/* SPDX-License-Identifier: MIT */
/* The capture file's framing, as docs/capture-format.md describes it. All is little-endian. */
#ifndef CAPTURE_FORMAT_H
#define CAPTURE_FORMAT_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <zlib.h>

#include "record/sink.h"

/* The line end and ^Z show a transfer in text mode, as in PNG. */
#define CAPTURE_MAGIC	"PTWHO\r\n\x1a"
#define CAPTURE_VERSION 2

struct capture_header {
	char magic[8];
	uint32_t version;
	uint32_t crc; /* of the bytes before it */
};

#define CHUNK_MAGIC "\xf7PWc"

/* The most that a chunk may hold, before and after compression. */
#define CHUNK_MAX_BYTES (4u << 20)

/* Readers step over chunks of a kind that they do not know. */
enum chunk_kind {
	CHUNK_RECORDS, /* one zstd frame, with a checksum, of records padded to 8 bytes */
	CHUNK_COLUMNS, /* such a frame of the records in columns: see columns.h. Since version 2 */
	CHUNK_KINDS
};

/* The chunk begins with a new host record, so a reader may start here. */
#define CHUNK_STANDS_ALONE (1u << 0)
/* A trigger wrote this file, so the triggers' disk budget may delete it. */
#define CHUNK_TRIGGERED (1u << 1)

struct chunk_header {
	char magic[4];
	uint32_t kind;
	uint32_t stored_bytes; /* that follow this header */
	uint32_t plain_bytes;
	uint64_t sequence;   /* from 0 in each file */
	uint64_t first_time; /* the range of its records' times, or both 0 */
	uint64_t last_time;
	uint32_t flags;
	uint32_t crc; /* of the bytes before it */
};

static_assert(sizeof(struct capture_header) == 16, "part of the file format");
static_assert(sizeof(struct chunk_header) == 48, "part of the file format");
static_assert(sizeof(struct ptwho_record) == 32, "part of the file format");

/* The CRC of a file or chunk header: of all its bytes but the last four, which hold it. */
#define header_crc(header) ((uint32_t)crc32(0, (const Bytef *)(header), sizeof(*(header)) - 4))

struct capture_header capture_file_header(void);

/* Whether a file header with a right CRC starts at @bytes. */
bool capture_header_parse(const uint8_t *bytes, size_t size, struct capture_header *ret);

/* Whether a chunk header with a right CRC, and sizes within the limit, starts at @bytes. */
bool chunk_parse(const uint8_t *bytes, size_t size, struct chunk_header *ret);

/* The index of the first such header from @from on, or @size. */
size_t chunk_find(const uint8_t *bytes, size_t size, size_t from);

#endif /* CAPTURE_FORMAT_H */
