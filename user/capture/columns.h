/* SPDX-License-Identifier: MIT */
/*
 * The body of a CHUNK_COLUMNS chunk, as docs/capture-format.md describes it: the chunk's records,
 * split into columns of like values. zstd then has about a tenth of the bytes to go through, and
 * codes each column with a Huffman table of its own. Joining the columns gives the same bytes back.
 */
#ifndef CAPTURE_COLUMNS_H
#define CAPTURE_COLUMNS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The body is a 32-bit size for each of these, and then the columns, both in this order. */
enum column {
	COLUMN_FORMS, /* an enum record_form for each record */
	COLUMN_VERBATIM,

	/* FORM_PATCHED */
	COLUMN_BASES,	    /* how many small records back the base is, less one */
	COLUMN_TIMES,	    /* a signed varint: the time less that of the record before */
	COLUMN_MASKS,	    /* 32 bits: which of the record's 32-bit words differ from the base's */
	COLUMN_DIFFERENCES, /* a signed varint for each of those words */

	/* FORM_NEXT_EXIT: a byte in each. The times are in ns, low byte first. */
	COLUMN_REASONS,
	COLUMN_HOST_TIME,			  /* from the last exit to the entry */
	COLUMN_GUEST_TIME = COLUMN_HOST_TIME + 3, /* from the entry to this exit */

	/* FORM_TRACE: a byte in each of the first four for each piece. */
	COLUMN_SHAPES = COLUMN_GUEST_TIME + 3,
	COLUMN_WRAPS,
	COLUMN_CYC_FIRST,  /* 0 without a CYC */
	COLUMN_CYC_SECOND, /* 0 unless the first byte has its Exp bit */
	COLUMN_PIP_SLOTS,
	COLUMN_NEW_PIPS,
	COLUMN_LITERAL_SIZES, /* varints */
	COLUMN_LITERALS,
	COLUMNS
};

enum record_form {
	FORM_VERBATIM,
	FORM_PATCHED,	/* a copy of an earlier small record, with some words changed */
	FORM_NEXT_EXIT, /* the exit that follows the chunk's last one, on the same vCPU and CPU */
	FORM_TRACE,	/* a verbatim header, and a payload in pieces */
};

/* A verbatim or patched record of at most this size, header included, can be a later one's base. */
#define SMALL_RECORD_BYTES 128
#define BASES		   256

#define EXIT_TIME_BYTES 3

/*
 * A piece of trace is literal bytes, wrap CYCs, PADs, a CYC and a PIP, in that order. Each part may
 * be missing. Without branch tracing, a CPU writes little but such pieces. The shape's low bits say
 * where the PIP comes from.
 */
enum pip_source {
	PIP_LAST_HOST,	/* the last one with NR clear */
	PIP_LAST_GUEST, /* the last one with NR set */
	PIP_IN_SLOT,
	PIP_NEW, /* it also takes the next slot, in rotation */
	PIP_NONE,
};

#define SHAPE_PIP_SOURCE 7u
#define SHAPE_PADDED	 (1u << 3) /* PADs put the PIP at PADDED_PIP_AT modulo 8 in the stream */
#define SHAPE_LITERALS	 (1u << 4)

#define PADDED_PIP_AT 6
#define PIP_SLOTS     256
#define PIP_PAYLOAD   6

/* @pip is the whole packet. The result is PIP_LAST_HOST or PIP_LAST_GUEST. */
static inline unsigned int pip_side(uint64_t pip)
{
	return pip >> 16 & 1;
}

/* The size of the CYC that begins with @first, if it has at most two bytes. */
static inline unsigned int short_cyc_bytes(uint8_t first)
{
	return (first & 1) + (first >> 2 & 1);
}

/* Start from all zeros. The buffer serves one chunk after another; free() it at the end. */
struct columns {
	uint32_t sizes[COLUMNS];
	uint8_t *starts[COLUMNS];
	uint8_t *buffer;
	size_t capacity;
};

/* @records is a row of whole records, aligned to 8 bytes. Returns 0 or -ENOMEM. */
int columns_split(struct columns *columns, const uint8_t *records, size_t size);

/* Joining stores whole vectors before it checks a size, so it may write this far past the end. */
#define COLUMNS_JOIN_SLACK 1024

/*
 * Fills @records, which is aligned to 8 bytes and has room for @size and the slack. Returns false
 * unless @body, which may be any bytes, gives whole records of exactly @size bytes.
 */
bool columns_join(uint8_t *records, size_t size, const uint8_t *body, size_t body_size);

#endif /* CAPTURE_COLUMNS_H */
