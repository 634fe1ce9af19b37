/* SPDX-License-Identifier: MIT */
/* The capture file's framing, as docs/capture-format.md describes it. All is little-endian. */
#ifndef CAPTURE_FORMAT_H
#define CAPTURE_FORMAT_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <zlib.h>

#include <ptwho/record.h>

/* The line end and ^Z show a transfer in text mode, as in PNG. */
#define CAPTURE_MAGIC	"PTWHO\r\n\x1a"
#define CAPTURE_VERSION 1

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
};

struct chunk_header {
	char magic[4];
	uint32_t kind;
	uint32_t stored_bytes; /* that follow this header */
	uint32_t plain_bytes;
	uint64_t sequence;   /* from 0 in each file */
	uint64_t first_time; /* the range of its records' times, or both 0 */
	uint64_t last_time;
	uint32_t reserved;
	uint32_t crc; /* of the bytes before it */
};

static_assert(sizeof(struct capture_header) == 16, "part of the file format");
static_assert(sizeof(struct chunk_header) == 48, "part of the file format");
static_assert(sizeof(struct ptwho_record) == 32, "part of the file format");

/* For either header. */
#define header_crc(header) ((uint32_t)crc32(0, (const Bytef *)(header), sizeof(*(header)) - 4))

static inline size_t record_stored_bytes(size_t payload_bytes)
{
	return sizeof(struct ptwho_record) + ((payload_bytes + 7) & ~(size_t)7);
}

#endif /* CAPTURE_FORMAT_H */
